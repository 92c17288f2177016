//! The dashboard as a browser without scripts sees it.

use scraper::{ElementRef, Html, Selector};

use super::{ADMIN_TOKEN, Api, Reply};

/// Keeps one cookie, and follows no redirect but one that has a form posted again.
pub struct Browser {
    api: Api,
    pub cookie: String,
}

impl Reply {
    fn select<T>(&self, selector: &str, read: impl Fn(ElementRef<'_>) -> T) -> Vec<T> {
        Html::parse_document(self.text()).select(&Selector::parse(selector).unwrap()).map(read).collect()
    }

    /// The text of each element, with its white space as a browser shows it.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        self.select(selector, |node| {
            node.text().collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ")
        })
    }

    #[track_caller]
    pub fn one(&self, selector: &str) -> String {
        let mut texts = self.texts(selector);
        assert_eq!(texts.len(), 1, "{selector} in {}", self.text());
        texts.remove(0)
    }

    pub fn attributes(&self, selector: &str, name: &str) -> Vec<String> {
        self.select(selector, |node| node.attr(name).unwrap().to_owned())
    }

    /// What a browser would post if nothing in the page's own form were changed.
    fn entries(&self) -> Vec<(String, String)> {
        let chosen = Selector::parse("option[selected]").unwrap();
        let controls =
            "main form :is(input:not([type=radio], [type=checkbox]), input[checked], select, textarea)";
        self.select(controls, |node| {
            let value = match node.value().name() {
                "textarea" => node.text().collect::<String>().replace('\n', "\r\n"),
                "select" => node
                    .select(&chosen)
                    .next()
                    .and_then(|option| option.attr("value"))
                    .unwrap_or("")
                    .to_owned(),
                _ => node.attr("value").unwrap_or("").to_owned(),
            };
            (node.attr("name").unwrap().to_owned(), value)
        })
    }
}

impl Browser {
    pub fn new(api: &Api) -> Self {
        Self { api: api.clone(), cookie: String::new() }
    }

    pub async fn of_admin(api: &Api) -> Self {
        Self::signed_in(api, ADMIN_TOKEN).await
    }

    pub async fn signed_in(api: &Api, token: &str) -> Self {
        let mut browser = Self::new(api);
        browser.fill_in("/sign-in", &[("token", token)]).await.expect(303);
        browser
    }

    async fn send(&mut self, request: reqwest::RequestBuilder) -> Reply {
        let reply = Reply::to(request.header("cookie", &self.cookie).header("accept", "text/html")).await;
        if reply.headers.contains_key("set-cookie") {
            self.cookie = reply.header("set-cookie").split(';').next().unwrap().to_owned();
        }
        reply
    }

    pub async fn open(&mut self, path: &str) -> Reply {
        self.send(self.api.http.get(format!("{}{path}", self.api.url))).await
    }

    pub async fn page(&mut self, path: &str) -> Reply {
        let page = self.open(path).await;
        assert_eq!(page.status, 200, "{path}: {}", page.text());
        page
    }

    pub async fn post(&mut self, path: &str, entries: &[(&str, &str)]) -> Reply {
        self.send(self.api.http.post(format!("{}{path}", self.api.url)).form(entries)).await
    }

    /// Posts the form of `page`, with some entries changed.
    pub async fn submit(&mut self, page: &Reply, changes: &[(&str, &str)]) -> Reply {
        let entries = page.entries();
        let kept = entries.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let kept = kept.filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        let entries: Vec<_> = kept.chain(changes.iter().copied()).collect();
        let reply = self.post(&page.attributes("main form", "action")[0], &entries).await;
        if reply.status == 307 { self.post(reply.header("location"), &entries).await } else { reply }
    }

    pub async fn fill_in(&mut self, path: &str, changes: &[(&str, &str)]) -> Reply {
        let page = self.page(path).await;
        self.submit(&page, changes).await
    }

    pub async fn csrf_token(&mut self) -> String {
        self.page("/").await.attributes("[name=csrf_token]", "value").remove(0)
    }
}
