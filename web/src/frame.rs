//! What every page behind the sign-in has.

use askama::{Template, filters::HtmlSafe};
use slackwater_model::{Retention, RetentionRule, Role, Time};

use crate::{Address, words};

#[derive(Clone)]
pub struct Frame {
    pub account: Account,
    /// The database's clock, against which every time on the page is told.
    pub now: Time,
    pub here: Address,
    /// Where commands on the page should be pointed.
    pub server_url: String,
}

/// Who is signed in. A control that they may not use is left out.
#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub role: Role,
    /// `None` means every group.
    pub groups: Option<Vec<String>>,
    pub csrf_token: String,
    pub may_read: bool,
    pub may_use: bool,
    pub may_operate: bool,
    pub may_administer: bool,
}

pub(crate) struct Link {
    pub text: String,
    pub href: String,
    pub is_current: bool,
}

/// A time in words, with UTC on hover.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<time datetime="{{ time }}" title="{{ words::utc(time) }}">{{ text }}</time>"#
)]
pub(crate) struct When {
    time: Time,
    text: String,
}

impl HtmlSafe for When {}

/// One of the keeper's sentences, with the times in it made relative.
#[derive(Template)]
#[template(
    ext = "html",
    source = "{% for (text, when) in parts %}{{ text }}{% if let Some(when) = when %}{{ when }}{% endif %}{% endfor %}"
)]
pub(crate) struct Sentence {
    parts: Vec<(String, Option<When>)>,
}

impl HtmlSafe for Sentence {}

/// When some data goes, with the way to keep it.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<span class="goes"{% if let Some(at) = at %} title="{{ words::utc(**at) }}"{% endif %}>{{ text }}</span>
{%- if let Some((text, href)) = way %} <a class="keep" href="{{ href }}">{{ text }}</a>{% endif %}"#
)]
pub(crate) struct Goes {
    text: String,
    at: Option<Time>,
    way: Option<(&'static str, String)>,
}

impl HtmlSafe for Goes {}

impl Frame {
    pub(crate) fn sections(&self) -> Vec<Link> {
        let path = self.here.path.as_str();
        let sections: [(&str, &str, &[&str]); 8] = [
            ("Overview", "/", &["/groups", "/new/group", "/checks"]),
            ("Executors", "/executors", &["/executors"]),
            ("Jobs", "/jobs", &["/jobs", "/attempts", "/new/job"]),
            ("Datasets", "/datasets", &["/datasets"]),
            ("Events", "/events", &["/events"]),
            ("Usage", "/usage", &["/usage"]),
            ("Webhooks", "/webhooks", &["/webhooks", "/new/webhook"]),
            ("Tokens", "/tokens", &["/tokens", "/new/token"]),
        ];
        let allowed = sections
            .into_iter()
            .filter(|(_, href, _)| !["/tokens", "/webhooks"].contains(href) || self.account.may_administer);
        let link = |(text, href, prefixes): (&str, &str, &[&str])| Link {
            text: text.to_owned(),
            href: href.to_owned(),
            is_current: path == href || prefixes.iter().any(|prefix| path.starts_with(prefix)),
        };
        allowed.map(link).collect()
    }

    /// Links that set the parameter `name`, as `(value, text)`. The empty value is the default.
    pub(crate) fn tabs<'a>(
        &self,
        name: &str,
        tabs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Vec<Link> {
        let link = |(value, text): (&str, &str)| Link {
            text: words::capitalize(text),
            href: self.here.with(name, value).to_string(),
            is_current: self.here.get(name) == value,
        };
        tabs.into_iter().map(link).collect()
    }

    /// `3 min ago` or `in 2 h`.
    pub(crate) fn when(&self, &time: &Time) -> When {
        When { time, text: words::relative(time, self.now) }
    }

    /// The time from or until `time`, in two units: `4 min 10 s`.
    pub(crate) fn distance(&self, &time: &Time) -> When {
        When { time, text: words::span(self.now.since(time).max(time.since(self.now))) }
    }

    /// When some data goes. `subject` is the address of its dataset or job.
    pub(crate) fn goes(&self, retention: &Option<Retention>, subject: impl ToString) -> Goes {
        let way = retention.filter(|_| self.account.may_use).and_then(|retention| match retention.rule {
            RetentionRule::Requested => Some(("Call off", "call-off")),
            // A time to live only counts once it is complete.
            RetentionRule::Completion | RetentionRule::Release => None,
            _ => Some(("Keep", "extend")),
        });
        Goes {
            text: retention.map_or("–".to_owned(), |retention| words::goes(&retention, self.now)),
            at: retention.and_then(|retention| retention.expires_at),
            way: way.map(|(text, verb)| (text, format!("{}/{verb}", subject.to_string()))),
        }
    }

    pub(crate) fn sentence(&self, text: &str) -> Sentence {
        let (mut parts, mut plain) = (Vec::new(), String::new());
        for word in text.split_inclusive(' ') {
            let bare = word.trim_end_matches([' ', '.', ';']);
            match (plain.strip_suffix("at "), bare.parse().map(Time)) {
                (Some(before), Ok(time)) => {
                    parts.push((before.to_owned(), Some(self.when(&time.max(self.now)))));
                    plain = word[bare.len()..].to_owned();
                }
                _ => plain += word,
            }
        }
        parts.push((plain, None));
        Sentence { parts }
    }
}
