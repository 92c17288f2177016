//! From a person's claims to their name, role and groups.

use std::{collections::BTreeSet, str::FromStr};

use serde_json::{Value, json};
use slackwater_model::{Document, Problem, Role, TokenSpec, limits, text::clean_head};

use crate::auth::forbidden;

/// Each may do all that the later ones may.
const ROLES: [Role; 5] = [Role::Admin, Role::Operator, Role::Client, Role::Reader, Role::Viewer];

/// One `--oidc-grant`.
#[derive(Clone, Debug)]
pub struct Grant {
    role: Role,
    groups: Vec<String>,
    claim: String,
    /// One that starts with `*@` stands for every address of that domain.
    value: String,
}

impl FromStr for Grant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "write it like 'admin if groups=platform' or 'client:etl,gpu if email=*@example.org'";
        let (what, condition) = text.split_once(" if ").ok_or(form)?;
        let (claim, value) =
            condition.split_once('=').map(|(claim, value)| (claim.trim(), value.trim())).ok_or(form)?;
        if claim.is_empty() || value.is_empty() {
            return Err(form.to_owned());
        }
        let (role, groups) = what.split_once(':').unwrap_or((what, ""));
        let role = ROLES.into_iter().find(|it| it.as_str() == role.trim());
        let role = role.ok_or("its role must be admin, operator, client, reader or viewer")?;
        let groups =
            Vec::from_iter(groups.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned));
        TokenSpec::read(json!({ "name": "-", "role": role, "groups": groups }))
            .map_err(|problem| problem.detail)?;
        Ok(Self { role, groups, claim: claim.to_owned(), value: value.to_owned() })
    }
}

impl Grant {
    fn holds_for(&self, claims: &Value) -> bool {
        // Many providers let anyone give any address.
        if self.claim == "email" && !is_email_verified(claims).unwrap_or(false) {
            return false;
        }
        let claim = find(claims, &self.claim);
        let values = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
        values.iter().filter(|value| !value.is_null()).any(|value| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            match self.value.strip_prefix("*@") {
                Some(domain) => {
                    text.rsplit_once('@').is_some_and(|(_, own)| own.eq_ignore_ascii_case(domain))
                }
                None if self.claim == "email" => text.eq_ignore_ascii_case(&self.value),
                None => text == self.value,
            }
        })
    }
}

fn is_email_verified(claims: &Value) -> Option<bool> {
    claims.get("email_verified").map(|it| *it == true || it == "true")
}

/// A claim's own name may have dots, as a URL does. Otherwise they lead into objects.
fn find<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |within, key| &within[key]))
}

/// The highest role that any grant gives, in all the groups for which one gives that role.
pub(super) fn person(claims: &Value, name_claim: &str, grants: &[Grant]) -> Result<TokenSpec, Problem> {
    let is_doubtful = name_claim == "email" && is_email_verified(claims) == Some(false);
    let name = find(claims, name_claim).as_str().filter(|name| !name.trim().is_empty() && !is_doubtful);
    // One spelling of an address, so that revoking it or capping it misses nothing.
    let name = name.map(|name| if name_claim == "email" { name.to_lowercase() } else { name.to_owned() });
    let name =
        clean_head(name.as_deref().or(claims["sub"].as_str()).unwrap_or_default(), limits::LABEL_BYTES);
    let held = Vec::from_iter(grants.iter().filter(|grant| grant.holds_for(claims)));
    let Some(role) = ROLES.into_iter().find(|role| held.iter().any(|grant| grant.role == *role)) else {
        let known =
            Vec::from_iter(claims.as_object().into_iter().flat_map(|all| all.keys().map(String::as_str)));
        let is_unverified =
            grants.iter().any(|grant| grant.claim == "email") && is_email_verified(claims) != Some(true);
        let hint = if is_unverified {
            " Your address does not count, since email_verified is not true."
        } else {
            ""
        };
        return Err(forbidden(format!(
            "You are {name}, but no --oidc-grant gives you a role here.{hint} Ask an admin. The provider has sent the claims {}.",
            known.join(", ")
        )));
    };
    let of_role = held.into_iter().filter(|grant| grant.role == role);
    let is_everywhere = of_role.clone().any(|grant| grant.groups.is_empty());
    let groups =
        BTreeSet::from_iter(of_role.flat_map(|grant| grant.groups.clone()).filter(|_| !is_everywhere));
    Ok(TokenSpec::new(name, role, groups.into_iter().collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_role_counts_in_all_of_its_groups_and_nobody_else_gets_in() {
        let grants = [
            "viewer if email=*@example.org",
            "client:etl if groups=cn=data,dc=example",
            " client : gpu, etl if realm.roles = vision ",
            "admin if https://example.org/is_admin=true",
        ];
        let grants = grants.map(|grant| grant.parse().unwrap());
        for (mut claims, expected) in [
            (json!({ "email": "a@Example.org", "email_verified": true }), "a@example.org viewer []"),
            (json!({ "email": "a@example.org" }), ""),
            (json!({ "email": "a@example.org.evil.test", "email_verified": true }), ""),
            (json!({ "email": "a@not-example.org", "email_verified": true }), ""),
            (json!({ "groups": "cn=data,dc=example" }), r#"7 client ["etl"]"#),
            (json!({ "groups": ["cn=data"], "https://example.org/is_admin": false }), ""),
            (
                json!({ "groups": ["x", "cn=data,dc=example"], "realm": { "roles": ["vision"] } }),
                r#"7 client ["etl", "gpu"]"#,
            ),
            (
                json!({ "https://example.org/is_admin": true, "email": "boss@x", "email_verified": false }),
                "7 admin []",
            ),
        ] {
            claims["sub"] = json!("7");
            let found = person(&claims, "email", &grants)
                .map(|it| format!("{} {} {:?}", it.name, it.role, it.groups.unwrap()));
            assert_eq!(found.unwrap_or_default(), expected, "{claims}");
        }
    }

    #[test]
    fn a_refusal_says_when_an_address_is_not_verified() {
        let (claims, grant) =
            (json!({ "email": "a@example.org" }), "viewer if email=*@example.org".parse().unwrap());
        assert!(
            person(&claims, "email", &[grant]).unwrap_err().detail.contains("email_verified is not true")
        );
    }

    #[test]
    fn a_grant_that_cannot_be_meant_says_why() {
        for (text, why) in [
            ("admin", "write it like"),
            ("admin if groups=", "write it like"),
            ("executor:g if a=b", "its role must be"),
            ("client if a=b", "must list at least one group"),
            ("admin:g if a=b", "must be empty"),
        ] {
            assert!(text.parse::<Grant>().unwrap_err().contains(why), "{text}");
        }
    }
}
