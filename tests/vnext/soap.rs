//! SOAP sources.

use encoding_rs::WINDOWS_1254;
use serde_json::{Value, json};

use crate::{
    stored,
    support::{
        pod::{Pod, Setup},
        source::{Source, reply},
        text::assert_mentions,
        vnext::{cache_aside, definition, http_get},
        wait::until,
    },
    with_source, with_state_tasks,
};

const SOAP_11: &str = "http://schemas.xmlsoap.org/soap/envelope/";
const SOAP_12: &str = "http://www.w3.org/2003/05/soap-envelope";
const FAULT_11: &str = "<faultcode>s:Client</faultcode><faultstring>No such id</faultstring>";
const FAULT_12: &str =
    "<s:Code><s:Value>s:Sender</s:Value></s:Code><s:Reason><s:Text>No</s:Text></s:Reason>";

fn envelope(namespace: &str, payload: &str) -> String {
    format!(
        "<s:Envelope xmlns:s='{namespace}'>\n<s:Header><T/></s:Header>\n<s:Body>\n{payload}\n</s:Body></s:Envelope>"
    )
}

/// The tasks `v11` and `v12` take an `id`, and accept a 500. `plain` has an HTTP source.
async fn start() -> (Source, Pod) {
    let source = Source::start();
    let mut setup = with_state_tasks(Setup::standalone())
        .task(http_get("http", &source.url("/")))
        .task(cache_aside("plain", "http", json!({"key": "plain"})));
    for (name, version, namespace) in [("v11", "1.1", SOAP_11), ("v12", "1.2", SOAP_12)] {
        let config = json!({
            "url": source.url("/soap"),
            "soapAction": "urn:Find",
            "soapVersion": version,
            "body": envelope(namespace, "<Find>{id}</Find>"),
            "headers": {"Authorization": "Basic eDp5"},
            "acceptedStatusCodes": ["500"],
        });
        setup = with_source(setup, name, 16, config);
    }
    (source, setup.start().await)
}

fn answer(source: &Source, status: u16, content_type: &'static str, body: impl Into<Vec<u8>>) {
    let body = body.into();
    source.respond(move |_| reply(status, content_type, body.clone()));
}

#[tokio::test]
async fn each_version_is_sent_with_its_own_headers_and_read_in_vnexts_shape() {
    let (source, pod) = start().await;
    let payload = "<m:R xmlns:m='urn:m'><m:A n='1'>x&amp;<!-- -->y</m:A><a><![CDATA[<z>]]></a>\
                   <B><C/><N>007</N></B></m:R>";
    for (task, namespace, content_type, action) in [
        ("v11", SOAP_11, "text/xml; charset=utf-8", Some("\"urn:Find\"")),
        ("v12", SOAP_12, "application/soap+xml; charset=utf-8; action=\"urn:Find\"", None),
    ] {
        answer(&source, 200, "text/xml", envelope(namespace, payload));
        for outcome in ["miss", "hit"] {
            let reply = pod.get(&format!("{task}?id=%3Cb%3E%26%C5%9F")).await;
            assert_eq!(reply.data(), &json!({"A": ["x&y", "<z>"], "B": {"C": "", "N": "007"}}));
            assert_eq!(reply.outcome(), outcome);
        }
        let call = source.last();
        assert_eq!(
            (call.method.as_str(), call.header("content-type")),
            ("POST", Some(content_type))
        );
        assert_eq!(call.header("soapaction"), action);
        assert_eq!(call.header("authorization"), Some("Basic eDp5"));
        assert_eq!(call.body, envelope(namespace, "<Find>&lt;b&gt;&amp;ş</Find>"));
    }
    assert_eq!(source.calls(), 2);
}

#[tokio::test]
async fn a_fault_is_a_failure_under_any_status_and_in_any_envelope() {
    let (source, pod) = start().await;
    let fault = |members| format!("<s:Fault>{members}</s:Fault>");
    for xml in [
        envelope(SOAP_11, &fault(FAULT_11)),
        envelope(SOAP_12, &fault(FAULT_12)),
        envelope(SOAP_11, &format!("<Fault>{FAULT_11}</Fault>")),
        envelope(SOAP_11.trim_end_matches('/'), &fault(FAULT_11)),
        envelope("http://www.w3.org/2001/12/soap-envelope", &fault(FAULT_12)),
        format!("<Fault>{FAULT_11}</Fault>"),
    ] {
        for (status, task) in [(200, "v11"), (500, "v11"), (200, "v12"), (400, "v12")] {
            answer(&source, status, "text/xml", xml.clone());
            let reply = pod.get(&format!("{task}?id=1")).await;
            assert_mentions(reply.failure(502), &["SOAP Fault"]);
            assert_eq!(reply.json["StatusCode"], status);
            let data = &reply.json["Data"];
            assert!(
                data["faultstring"] == "No such id" || data["Reason"]["Text"] == "No",
                "{data}"
            );
        }
    }
    answer(&source, 200, "text/xml", envelope(SOAP_11, "<Fault><Depth>12</Depth></Fault>"));
    assert_eq!(pod.get("v11?id=1").await.data(), &json!({"Depth": "12"}), "a payload's own name");
}

#[tokio::test]
async fn a_fault_that_blames_the_caller_is_an_answer_and_gets_no_stale_value() {
    let source = Source::start();
    let config = json!({"key": "k", "ttlInSeconds": 1, "staleIfErrorInSeconds": 600});
    let pod = Setup::standalone()
        .task(definition("soap", 16, json!({"url": source.url("/")})))
        .task(cache_aside("c", "soap", config));
    let pod = pod.start().await;
    answer(&source, 200, "text/xml", envelope(SOAP_11, "<R>old</R>"));
    pod.get("c").await.data();
    until("it has expired", async || pod.get("c?cacheOnly=true").await.data().is_null()).await;
    let outage = FAULT_11.replace("Client", "Server");
    for (members, status) in [(FAULT_11, 502), (FAULT_12, 502), (&outage, 200)] {
        answer(
            &source,
            500,
            "text/xml",
            envelope(SOAP_11, &format!("<s:Fault>{members}</s:Fault>")),
        );
        assert_eq!(pod.get("c").await.status, status);
    }
}

#[tokio::test]
async fn a_reply_is_read_in_the_charset_that_it_declares() {
    let (source, pod) = start().await;
    let name = "Işık Çağrı İğne";
    let xml = envelope(SOAP_11, &format!("<R><Name>{name}</Name></R>"));
    let declaring = |charset| format!("<?xml version=\"1.0\" encoding=\"{charset}\"?>\r\n{xml}");
    let turkish = |text: &str| WINDOWS_1254.encode(text).0.into_owned();
    let utf16 = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for (content_type, body) in [
        ("text/xml; charset=ISO-8859-9", turkish(&xml)),
        ("text/xml; Charset=\"windows-1254\"", turkish(&declaring("utf-8"))),
        ("text/xml", turkish(&declaring("ISO-8859-9"))),
        ("text/xml", utf16(format!("\u{feff}{}", declaring("utf-16")))),
        ("text/xml; charset=utf-16", utf16(xml.clone())),
        ("text/xml", declaring("utf-16").into()),
        ("text/xml", format!("\u{feff}{}", declaring("utf-8")).into()),
    ] {
        answer(&source, 200, content_type, body);
        let reply = pod.get("v11?id=1&forceRefresh=true").await;
        assert_eq!(reply.data(), &json!({"Name": name}), "{content_type}");
    }
    answer(
        &source,
        200,
        "application/json; charset=iso-8859-9",
        turkish(&json!([name]).to_string()),
    );
    assert_eq!(pod.get("plain").await.data(), &json!([name]));

    answer(&source, 200, "text/xml", turkish(&xml));
    assert_mentions(pod.get("v11?id=2").await.failure(502), &["not valid UTF-8"]);
}

#[tokio::test]
async fn a_reply_that_is_no_soap_value_is_never_stored_and_no_entity_is_fetched() {
    let (source, pod) = start().await;
    let elsewhere = Source::start();
    let with_entity = |system: String| {
        format!("<!DOCTYPE a [<!ENTITY e SYSTEM '{system}'>]>{}", envelope(SOAP_11, "<R>&e;</R>"))
    };
    let whole = envelope(SOAP_11, "<R>1</R>");
    for (xml, reason) in [
        (with_entity(elsewhere.url("/entity")), "DTD"),
        (with_entity(format!("file://{}", pod.path("tasks/get.1.0.0.json").display())), "DTD"),
        (whole[..whole.len() - 5].to_owned(), "not well-formed"),
        ("<html><body>Down for maintenance</body></html>".to_owned(), "HTML"),
        ("<a>".repeat(15_000) + &"</a>".repeat(15_000), "nested too deeply"),
    ] {
        answer(&source, 200, "text/xml", xml);
        assert_mentions(pod.get("v11?id=1").await.failure(502), &[reason]);
    }
    answer(&source, 200, "text/xml", envelope(SOAP_11, ""));
    assert_eq!(pod.get("v11?id=1").await.data(), &Value::Null);
    assert_eq!(pod.post("get", json!({"key": "v11:1"})).await.json["Metadata"]["Found"], false);
    assert_eq!((stored(&pod, "v11:1").await, elsewhere.calls()), (Value::Null, 0));
}
