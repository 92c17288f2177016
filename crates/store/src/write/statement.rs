//! Building one statement that writes to many tables, and to none of them unless its first step finds a row.
//!
//! Each table's rows are bound as one array for each column, so the text depends only on which tables are written.

use std::fmt::Write;

use slackwater_model::Time;
use sqlx::{
    Arguments, AssertSqlSafe, Encode, Postgres, Type,
    error::BoxDynError,
    postgres::{PgArguments, PgHasArrayType},
    query::QueryScalar,
};

pub(super) struct Statement {
    sql: String,
    arguments: Result<PgArguments, BoxDynError>,
    steps: usize,
}

impl Statement {
    /// `fence` gives the first step, which returns one row, with `group_id` and `now`, or none.
    pub fn new(fence: impl FnOnce(&mut Self) -> String) -> Self {
        let mut statement = Self { sql: String::new(), arguments: Ok(PgArguments::default()), steps: 0 };
        statement.sql = format!("WITH fence AS ({})", fence(&mut statement));
        statement
    }

    /// Returns the placeholder that stands for `value`.
    pub fn bind<'q>(&mut self, value: impl Encode<'q, Postgres> + Type<Postgres>) -> String {
        let bound = self.arguments.as_mut().map(|arguments| arguments.add(value).map(|()| arguments.len()));
        match bound {
            Ok(Ok(number)) => return format!("${number}"),
            Ok(Err(error)) => self.arguments = Err(error),
            Err(_) => {}
        }
        String::new()
    }

    /// `sql` must take its rows from a join with `fence`.
    pub fn step(&mut self, sql: &str) {
        self.steps += 1;
        // Writing to a string cannot fail.
        _ = write!(self.sql, ", step_{} AS ({sql})", self.steps);
    }

    /// Without any rows, nothing is added to the statement.
    pub fn rows<'s, 'r, Row>(&'s mut self, table: &'static str, rows: &'r [Row]) -> Rows<'s, 'r, Row> {
        Rows { statement: self, table, rows, columns: Vec::new() }
    }

    /// It gives the database's clock if the fence held.
    pub fn into_query(self) -> sqlx::Result<QueryScalar<'static, Postgres, Time, PgArguments>> {
        let sql = AssertSqlSafe(self.sql + " SELECT slackwater_now() FROM fence");
        Ok(sqlx::query_scalar_with(sql, self.arguments.map_err(sqlx::Error::Encode)?))
    }
}

#[must_use = "nothing is written until it is said how"]
pub(super) struct Rows<'s, 'r, Row> {
    statement: &'s mut Statement,
    table: &'static str,
    rows: &'r [Row],
    columns: Vec<Column>,
}

struct Column {
    name: &'static str,
    role: Role,
    /// The array's placeholder, or `None` if every row has the same.
    array: Option<String>,
    value: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Key,
    /// Written only when the row is new.
    Fixed,
    Changing,
}

/// What can be a column's value.
pub(super) trait Field<'r>: Encode<'r, Postgres> + Type<Postgres> + PgHasArrayType {}
impl<'r, T: Encode<'r, Postgres> + Type<Postgres> + PgHasArrayType> Field<'r> for T {}

impl<'r, Row> Rows<'_, 'r, Row> {
    pub fn key<T: Field<'r>>(self, name: &'static str, field: impl Fn(&'r Row) -> T) -> Self {
        self.array(name, Role::Key, field)
    }

    pub fn fixed<T: Field<'r>>(self, name: &'static str, field: impl Fn(&'r Row) -> T) -> Self {
        self.array(name, Role::Fixed, field)
    }

    pub fn column<T: Field<'r>>(self, name: &'static str, field: impl Fn(&'r Row) -> T) -> Self {
        self.array(name, Role::Changing, field)
    }

    /// For a `json` column, which keeps what `jsonb` would refuse or reorder.
    pub fn json_text(mut self, name: &'static str, field: impl Fn(&'r Row) -> &'r str) -> Self {
        self = self.column(name, field);
        self.columns
            .iter_mut()
            .filter(|column| column.name == name)
            .for_each(|column| column.value += "::json");
        self
    }

    /// A column that is the transaction's time.
    pub fn now(self, name: &'static str) -> Self {
        self.shared(name, Role::Fixed, "fence.now")
    }

    pub fn of_group(self) -> Self {
        self.shared("group_id", Role::Fixed, "fence.group_id")
    }

    pub fn keyed_by_group(self) -> Self {
        self.shared("group_id", Role::Key, "fence.group_id")
    }

    pub fn insert(self) {
        self.finish(Self::insertion);
    }

    pub fn upsert(self) {
        self.finish(|rows| {
            let key = rows.list(Some(Role::Key), ", ", |column| column.name.to_owned());
            let changes = rows.list(Some(Role::Changing), ", ", |it| format!("{0} = excluded.{0}", it.name));
            format!("{} ON CONFLICT ({key}) DO UPDATE SET {changes}", rows.insertion())
        });
    }

    pub fn update(self) {
        self.finish(|rows| {
            let changes = rows.list(Some(Role::Changing), ", ", |it| format!("{} = {}", it.name, it.value));
            format!(
                "UPDATE {} AS target SET {changes} FROM {} WHERE {}",
                rows.table,
                rows.source(),
                rows.join()
            )
        });
    }

    pub fn delete(self) {
        self.finish(|rows| {
            format!("DELETE FROM {} AS target USING {} WHERE {}", rows.table, rows.source(), rows.join())
        });
    }

    fn array<T: Field<'r>>(mut self, name: &'static str, role: Role, field: impl Fn(&'r Row) -> T) -> Self {
        if !self.rows.is_empty() {
            let array = self.statement.bind(Vec::from_iter(self.rows.iter().map(field)));
            self.columns.push(Column { name, role, array: Some(array), value: format!("given.{name}") });
        }
        self
    }

    fn shared(mut self, name: &'static str, role: Role, value: &str) -> Self {
        self.columns.push(Column { name, role, array: None, value: value.to_owned() });
        self
    }

    fn finish(self, sql: impl FnOnce(&Self) -> String) {
        if !self.rows.is_empty() {
            let sql = sql(&self);
            self.statement.step(&sql);
        }
    }

    fn insertion(&self) -> String {
        let names = self.list(None, ", ", |column| column.name.to_owned());
        let values = self.list(None, ", ", |column| column.value.clone());
        format!("INSERT INTO {} ({names}) SELECT {values} FROM {}", self.table, self.source())
    }

    fn source(&self) -> String {
        let (arrays, names): (Vec<_>, Vec<_>) =
            self.columns.iter().filter_map(|column| Some((column.array.as_deref()?, column.name))).unzip();
        format!("fence, unnest({}) AS given ({})", arrays.join(", "), names.join(", "))
    }

    fn join(&self) -> String {
        self.list(Some(Role::Key), " AND ", |column| format!("target.{} = {}", column.name, column.value))
    }

    fn list(&self, role: Option<Role>, separator: &str, text: impl Fn(&Column) -> String) -> String {
        let columns = self.columns.iter().filter(|column| role.is_none_or(|role| role == column.role));
        Vec::from_iter(columns.map(text)).join(separator)
    }
}
