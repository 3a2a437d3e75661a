use dapr_cache_aside::mapping::ScriptHost;
use serde_json::json;

use crate::{
    EXACT, assert_mentions,
    csharp::{edit, map, mapper, run, task},
    nested, parse,
};

#[tokio::test]
async fn a_value_passes_through_exactly() {
    let script = mapper(&ScriptHost::new(), "return data;").await;
    let numbers = "[1e999,-0,1.0,1E+2,18446744073709551617,123456789012345678901234567890123]";
    let large = format!("\"{}\"", "ğ".repeat(2 << 20));
    for value in [EXACT, numbers, "1.10", "null", "false", "\"\"", "{}", &nested(256), &large] {
        assert!(run(&script, value).await.unwrap() == value, "{:.80}", value);
    }
}

#[tokio::test]
async fn an_object_may_have_very_many_members() {
    let members: String = (0..50_000).map(|n| format!(r#""Id{n}":{n}.0,"#)).collect();
    let statements = "data.last = data.Id49999; return (IDictionary<string, object>)data;";
    let mapped = map(&ScriptHost::new(), &format!(r#"{{{members}"last":0}}"#), statements).await;
    assert!(mapped.unwrap() == format!(r#"{{{members}"last":49999.0}}"#));
}

#[tokio::test]
async fn a_number_keeps_its_digits_however_it_is_carried() {
    let host = ScriptHost::new();
    let statements = r#"
        var list = new List<object> { data.a }; list.Add(data.b);
        var table = new Dictionary<string, object>(); table["a"] = data.a;
        dynamic made = CreateObject(); made.a = data.a; SetProperty(made, "b", data.b);
        dynamic response = new ScriptResponse(); response.Data = data.a;
        Func<object, object> same = x => x;
        return new { list, table, made, Set = response.Data, Same = same(data.a), B = data?.b ?? 0 };"#;
    let (a, b) = ("0.123456789012345678901234567890", "0.123456789012345678901234567891");
    assert_eq!(
        map(&host, &format!(r#"{{"a":{a},"b":{b}}}"#), statements).await.unwrap(),
        format!(
            r#"{{"list":[{a},{b}],"table":{{"a":{a}}},"made":{{"a":{a},"b":{b}}},"set":{a},"same":{a},"b":{b}}}"#
        )
    );
    let statements = "((HttpTask)task).SetBody(context.Instance.Data.exact);";
    let config = edit(&host, task(6, json!({"kept": parse(EXACT)})), statements).await;
    assert_eq!(config.to_string(), format!(r#"{{"kept":{EXACT},"body":{EXACT}}}"#));
}

#[tokio::test]
async fn numbers_are_ordinary_longs_and_doubles() {
    let statements = r#"return new object[] {
        data.n + 1, (int)data.small / 2, data.m * 2, data.m > 1, data.m == 1.1, data.m is double,
        (double)(object)data.m, Math.Round(data.m), (decimal)data.money, (decimal?)data.money,
        Convert.ToInt32(data.small), $"{data.m}:{data.id}" };"#;
    let data = r#"{"n":9007199254740993,"small":5,"m":1.10,"money":1234567890123456.78,
                   "id":18446744073709551617}"#;
    assert_eq!(
        map(&ScriptHost::new(), data, statements).await.unwrap(),
        "[9007199254740994,2,2.2,true,true,true,1.1,1,1234567890123456.78,1234567890123456.78,5,\
         \"1.1:18446744073709551617\"]"
    );
}

#[tokio::test]
async fn what_a_script_builds_is_camel_cased_and_what_it_read_is_not() {
    let statements = r#"
        dynamic made = new ExpandoObject(); made.Total = 1; made.total = 2;
        return new { FirstName = "Ada", Absent = (string)null, Day = DayOfWeek.Monday, Made = made,
                     Table = new Dictionary<string, int> { ["KeyOne"] = 1 }, Read = data };"#;
    assert_eq!(
        map(&ScriptHost::new(), r#"{"Name":null}"#, statements).await.unwrap(),
        r#"{"firstName":"Ada","day":"monday","made":{"total":2},"table":{"keyOne":1},"read":{"Name":null}}"#
    );
}

#[tokio::test]
async fn a_result_that_is_too_deep_or_too_large_is_refused() {
    let host = ScriptHost::new();
    for (data, statements, problem) in [
        (nested(256), "return new { data };", "deeper than 256"),
        ("{}".into(), "data.self = data; return data;", "contains itself"),
        ("1".into(), "return Enumerable.Repeat(new string('x', 1000), int.MaxValue);", "32 MiB"),
    ] {
        assert_mentions(map(&host, &data, statements).await.unwrap_err(), &[problem]);
    }
}
