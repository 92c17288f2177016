//! Creating and revoking tokens.

use slackwater_model::{Duration, Forecast, Role, Token};

use super::Dialog;
use crate::{
    Frame,
    form::{Control, Field},
    words::{count, relative},
};

impl Dialog {
    pub fn new_token(frame: &Frame) -> Self {
        let role = |role: &Role| {
            let meaning = match role {
                Role::Admin => "Everything, in every group.",
                Role::Operator => "What a client may, in every group, and drain, stop and launch executors.",
                Role::Client => "Submit, cancel, read, hold and release, in its groups.",
                Role::Reader => "See state, commands, items, logs and data, but change and release nothing.",
                Role::Viewer => "See state, but not commands, items, logs or data.",
                Role::Executor => "Register executors in its groups. It cannot sign in here.",
                Role::Unknown(_) => "",
            };
            (role.as_str(), meaning)
        };
        let groups = "Separated by commas. A client or an executor needs them; a reader or a viewer without them sees every group.";
        Self::new(frame, "New token", "Create", "/tokens").asking(vec![
            Field::new("name", "Name", Control::Text, "Events show it as who did what."),
            Field::new("role", "Role", Control::Radios(Role::ALL.iter().map(role).collect()), "")
                .with_value(Role::Viewer),
            Field::new("groups", "Groups", Control::Names, groups),
            Field::new(
                "ttl",
                "Expires after",
                Control::Text,
                "Such as 90d. Default: it works until it is revoked.",
            ),
        ])
    }

    pub fn login(frame: &Frame, code: &str, ttl: Duration) -> Self {
        let (name, role) = (&frame.account.name, frame.account.role);
        Self::new(frame, format!("Log in the command line that shows {code}?"), "Log in", "/")
            .saying(format!("It can then act as {name}, with the role {role}, for {ttl}."))
            .saying("Only do this if you have just run slackwater login yourself. If somebody sent you this link, go back.")
    }

    pub fn revoke_token(
        frame: &Frame,
        token: &Token,
        forecast: &Forecast,
        is_own: bool,
        namesakes: usize,
    ) -> Self {
        let scope = if token.groups.is_empty() {
            "every group".to_owned()
        } else {
            count(token.groups.len(), "group")
        };
        let (role, created) = (token.role, relative(token.created_at, frame.now));
        let dialog = Self::new(frame, format!("Revoke {}?", token.name), "Revoke", "/tokens")
            .saying(format!("This {role} token for {scope}, created {created}, stops working at once, and so do its sessions."))
            .foreseeing(forecast)
            .saying_if(is_own, "You are signed in with it, so this signs you out.")
            .dangerous_if(true);
        let others = format!(
            "Also the {} of that name, with any executors that those registered.",
            count(namesakes, "other token")
        );
        if namesakes > 0 {
            dialog.asking(vec![Field::new("all", "All of that name", Control::Checkbox, others)])
        } else {
            dialog
        }
    }
}
