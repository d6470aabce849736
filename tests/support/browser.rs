//! Headless Chromium, driven over the pipe form of its DevTools protocol.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::wait_for;

pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    _profile: tempfile::TempDir,
}

impl Browser {
    /// It can resolve no host's name.
    pub fn start() -> Self {
        let program = std::env::var("LHTB_TEST_CHROMIUM").expect("LHTB_TEST_CHROMIUM names Chromium");
        let profile = tempfile::tempdir().unwrap();
        // Chromium reads commands from descriptor 3 and answers on 4. Its sandbox does not start as root.
        let mut child = Command::new("sh")
            .args(["-c", "exec \"$@\" 3<&0 4>&1 >/dev/null 2>&1", "sh", &program])
            .args(["--headless", "--remote-debugging-pipe", "--no-sandbox", "--disable-gpu", "--hide-scrollbars"])
            .args(["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"])
            .args(["--disable-dev-shm-usage", &format!("--user-data-dir={}", profile.path().display())])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, replies, session: None, _profile: profile };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }));
        browser.session = Some(attached["sessionId"].take());
        browser
    }

    pub fn open(&mut self, page: &Path, width: u32) {
        let window = json!({ "width": width, "height": 1400, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", window);
        let url = json!(format!("file://{}", page.display()));
        self.call("Page.navigate", json!({ "url": url }));
        self.wait_until(&format!("location.href == {url} && document.readyState == 'complete'"));
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let mut reply = self.call("Runtime.evaluate", json!({ "expression": expression, "returnByValue": true }));
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    pub fn wait_until(&mut self, condition: &str) {
        wait_for(condition, || (self.evaluate(condition) == true).then_some(()));
    }

    /// What a reader sees of each element that matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let shown = format!("[...document.querySelectorAll({})].filter(it => it.checkVisibility())", json!(selector));
        serde_json::from_value(self.evaluate(&format!("{shown}.map(it => it.innerText.trim())"))).unwrap()
    }

    /// With the mouse, so that an element which is hidden or covered does not react.
    pub fn click(&mut self, selector: &str) {
        let element = format!("document.querySelector({})", json!(selector));
        self.evaluate(&format!("{element}.scrollIntoView({{ block: 'center' }})"));
        let [x, y] = ["x", "y"].map(|axis| self.evaluate(&format!("{element}.getClientRects()[0].{axis} + 5")));
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": 1 });
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// `code` is the key's number, as Windows has it.
    pub fn press(&mut self, key: &str, code: u32) {
        let text = if key == "Enter" { "\r" } else { "" };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({ "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text });
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    pub fn prefer(&mut self, colours: &str) {
        let features = json!([{ "name": "prefers-color-scheme", "value": colours }]);
        self.call("Emulation.setEmulatedMedia", json!({ "features": features }));
    }

    pub fn screenshot(&mut self, file: &Path) {
        let image = self.call("Page.captureScreenshot", json!({}));
        std::fs::write(file, BASE64_STANDARD.decode(image["data"].as_str().unwrap()).unwrap()).unwrap();
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({ "id": 1, "method": method, "params": params });
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        write!(self.child.stdin.as_ref().unwrap(), "{request}\0").expect("Chromium is running");
        let messages = (&mut self.replies).split(0).map(|bytes| serde_json::from_slice::<Value>(&bytes.unwrap()));
        let mut reply = messages.map(Result::unwrap).find(|message| message["id"] == 1).expect("Chromium is running");
        assert!(reply["error"].is_null(), "{request}: {reply}");
        reply["result"].take()
    }
}

impl Drop for Browser {
    /// Waiting closes the pipe, upon which Chromium ends.
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
