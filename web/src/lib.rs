//! The dashboard's pages and assets: one typed struct for each page, and no database or router.

mod words;

use askama::Template;
use slackwater_model::{Dataset, Executor, Group, GroupStatus, Page, Role, Time};

pub struct Asset {
    pub name: &'static str,
    pub content_type: &'static str,
    pub text: &'static str,
}

pub const ASSETS: [Asset; 3] = [
    Asset {
        name: "style.css",
        content_type: "text/css; charset=utf-8",
        text: include_str!("../assets/style.css"),
    },
    Asset {
        name: "refresh.js",
        content_type: "text/javascript; charset=utf-8",
        text: include_str!("../assets/refresh.js"),
    },
    Asset { name: "icon.svg", content_type: "image/svg+xml", text: include_str!("../assets/icon.svg") },
];

/// Who is signed in.
pub struct Account {
    pub name: String,
    pub role: Role,
    pub csrf_token: String,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
pub struct SignIn {
    pub csrf_token: String,
    pub error: Option<String>,
}

#[derive(Template)]
#[template(path = "overview.html")]
pub struct Overview {
    pub account: Account,
    pub now: Time,
    pub groups: Vec<GroupRow>,
    pub has_more_groups: bool,
    pub executors: Page<Executor>,
    pub datasets: Page<Dataset>,
}

pub struct GroupRow {
    pub group: Group,
    pub status: GroupStatus,
}
