//! A SOAP reply as JSON, in the shape that vNext gives it.

use std::collections::HashMap;

use roxmltree::{Document, Node, ParsingOptions};
use serde_json::{Map, Value};

use super::reply::NoValue;
use crate::limits;

const ENVELOPE_NAMESPACES: [&str; 2] =
    ["http://schemas.xmlsoap.org/soap/envelope/", "http://www.w3.org/2003/05/soap-envelope"];

/// A node takes many times the bytes that spell it.
const MOST_NODES: u32 = 2_000_000;

/// The content of the Body's first child, or of the root where there is no Body.
pub fn data(xml: &str) -> Result<Option<Value>, NoValue> {
    // A DTD is refused by default, and with it every entity, external or not.
    let options = ParsingOptions { nodes_limit: MOST_NODES, ..ParsingOptions::default() };
    let document = Document::parse_with_options(xml, options).map_err(|error| match error {
        roxmltree::Error::DtdDetected => "has a DTD, which SOAP forbids".to_owned(),
        _ => format!("is not well-formed XML at {}", error.pos()),
    })?;
    let root = document.root_element();
    let Some(body) = root.children().find(|child| is_envelope_part(*child, "Body")) else {
        return content(root, 0).map(Some);
    };
    // Some servers leave the Fault out of the envelope's namespace.
    let is_fault = |child: &Node<'_, '_>| {
        is_envelope_part(*child, "Fault")
            || (child.has_tag_name("Fault")
                && child.children().any(|it| it.has_tag_name("faultcode")))
    };
    if let Some(fault) = body.children().find(is_fault) {
        let detail = Some(content(fault, 0)?.to_string().into());
        return Err(NoValue { reason: "is a SOAP Fault".to_owned(), detail });
    }
    body.first_element_child().map(|payload| content(payload, 0)).transpose()
}

fn is_envelope_part(node: Node<'_, '_>, name: &str) -> bool {
    ENVELOPE_NAMESPACES.iter().any(|namespace| node.has_tag_name((*namespace, name)))
}

/// A leaf is its text. A parent is an object by local name, in which a repeated name is an array.
fn content(element: Node<'_, '_>, depth: usize) -> Result<Value, NoValue> {
    // Each level of XML can become an object and an array.
    if depth >= limits::JSON_DEPTH / 2 {
        return Err("is nested too deeply".into());
    }
    if element.first_element_child().is_none() {
        let texts = element.children().filter(Node::is_text).filter_map(|child| child.text());
        return Ok(texts.collect::<String>().into());
    }
    let mut members = Map::new();
    let mut first_spelling = HashMap::new();
    for child in element.children().filter(Node::is_element) {
        let name = child.tag_name().name();
        let name = *first_spelling.entry(name.to_lowercase()).or_insert(name);
        let value = content(child, depth + 1)?;
        match members.get_mut(name) {
            Some(Value::Array(items)) => items.push(value),
            Some(first) => *first = Value::Array(vec![first.take(), value]),
            None => drop(members.insert(name.to_owned(), value)),
        }
    }
    Ok(members.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn in_body(namespace: &str, payload: &str) -> Result<Option<Value>, String> {
        let xml =
            format!("<s:Envelope xmlns:s='{namespace}'><s:Body>{payload}</s:Body></s:Envelope>");
        data(&xml).map_err(|no_value| no_value.reason)
    }

    #[test]
    fn repeated_names_become_arrays_and_attributes_are_dropped() {
        let payload = "<R><A n='1'>x&amp;<!-- -->y</A><a><![CDATA[<z>]]></a><B><C/></B></R>";
        let expected = json!({"A": ["x&y", "<z>"], "B": {"C": ""}});
        assert_eq!(in_body(ENVELOPE_NAMESPACES[0], payload), Ok(Some(expected)));
    }

    #[test]
    fn a_fault_of_either_version_is_not_a_value() {
        for namespace in ENVELOPE_NAMESPACES {
            assert_eq!(in_body(namespace, "<s:Fault/>"), Err("is a SOAP Fault".to_owned()));
        }
    }

    #[test]
    fn entities_and_endless_nesting_are_refused() {
        let entity = "<!DOCTYPE a [<!ENTITY e 'x'>]><a>&e;</a>";
        assert!(data(entity).is_err_and(|no_value| no_value.reason.contains("DTD")));
        let deep = "<a>".repeat(100_000) + &"</a>".repeat(100_000);
        assert!(data(&deep).is_err());
    }
}
