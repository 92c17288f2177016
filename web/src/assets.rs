//! The files that pages refer to, built into the binary.

pub struct Asset {
    pub name: &'static str,
    pub content_type: &'static str,
    pub text: &'static str,
}

pub const ASSETS: [Asset; 4] = [
    Asset {
        name: "style.css",
        content_type: "text/css; charset=utf-8",
        text: concat!(
            include_str!("../assets/base.css"),
            include_str!("../assets/forms.css"),
            include_str!("../assets/figures.css")
        ),
    },
    Asset {
        name: "refresh.js",
        content_type: "text/javascript; charset=utf-8",
        text: include_str!("../assets/refresh.js"),
    },
    Asset {
        name: "draft.js",
        content_type: "text/javascript; charset=utf-8",
        text: include_str!("../assets/draft.js"),
    },
    Asset { name: "icon.svg", content_type: "image/svg+xml", text: include_str!("../assets/icon.svg") },
];
