//! What `--tasks` and `check` find.

use serde_json::{Value, json};

use crate::{
    Folder, NOWHERE, sound,
    support::{
        text::assert_mentions,
        vnext::{cache_aside, definition, http_get},
    },
};

#[test]
fn a_task_is_known_by_its_content_in_a_file_or_any_folder_that_is_not_hidden() {
    let folder = Folder::new()
        .file("tasks/one.json", sound("a"))
        .file("tasks/deep/er/Müşteri kopyası@1.0.0.JSON", sound("b"))
        .file("tasks/list.json", json!([sound("c"), sound("d")]))
        .file("tasks/copy-of-one.json", sound("a"))
        .file("tasks/.meta/hidden.json", sound("hidden"))
        .file("tasks/node_modules/package/task.json", sound("vendored"))
        .file("tasks/package.json", json!({"name": "shop", "version": "latest"}))
        .file("tasks/notes.yaml", "not: [json")
        .file("task.txt", sound("named"));
    assert_eq!(folder.tasks_in(&["tasks"]), ["a@1.0.0", "b@1.0.0", "c@1.0.0", "d@1.0.0"]);
    assert_eq!(folder.tasks_in(&["task.txt", "tasks/one.json"]), ["a@1.0.0", "named@1.0.0"]);
    assert_eq!(folder.tasks_in(&["tasks/deep", "tasks/deep/er/"]), ["b@1.0.0"]);
    assert_eq!(folder.tasks_in(&["tasks/.meta"]), ["hidden@1.0.0"]);
}

#[test]
fn links_are_followed_and_a_loop_or_a_stray_dead_link_is_harmless() {
    let folder = Folder::new()
        .file("shared/a.json", sound("a"))
        .file("elsewhere/b.json", sound("b"))
        .link("tasks/folder", "../shared")
        .link("tasks/again.json", "../shared/a.json")
        .link("tasks/b.json", "../elsewhere/b.json")
        .link("tasks/loop", ".")
        .link("tasks/dead", "absent")
        .link("tasks/.#b.json", "an editor's lock")
        .link("current", "tasks");
    assert_eq!(folder.tasks_in(&["current"]), ["a@1.0.0", "b@1.0.0"]);

    let faults = folder.link("tasks/dead.json", "absent").faults_in(&["tasks"]);
    assert_mentions(faults.concat(), &["tasks/dead.json: cannot be read"]);
}

#[test]
fn a_path_that_holds_no_task_is_a_fault() {
    let folder = Folder::new().file("empty/other.json", "{}").file("tasks/a.json", sound("a"));
    let faults = folder.faults_in(&["tasks", "empty", "absent", "empty/other.json"]);
    assert_eq!(faults.len(), 3, "{faults:?}");
    assert_mentions(&faults[0], &["empty: holds no task"]);
    assert_mentions(&faults[1], &["absent: cannot be read", "No such file"]);
    assert_mentions(&faults[2], &["empty/other.json: holds no task"]);
}

#[test]
fn a_project_root_gives_its_components_and_whatever_no_cache_task_uses_may_be_broken() {
    let config = json!({"runtimeVersion": "0.0.61", "paths": {"componentsRoot": "./core", "tasks": "Tasks"}});
    let workflow = json!({"key": "cached", "flow": "sys-flows", "attributes": {"type": "F"}});
    let folder = Folder::new()
        .file("vnext.config.json", config)
        .file("core/Tasks/shop/cached.json", cache_aside("cached", "source", json!({"key": "k"})))
        .file("core/Tasks/source.json", http_get("source", NOWHERE))
        .file("core/Tasks/unfinished.json", http_get("unfinished", "{{host}}/{id}"))
        .file("core/Tasks/newer.json", definition("newer", 99, Value::Null))
        .file("core/Tasks/untyped.json", json!({"flow": "sys-tasks", "attributes": {}}))
        .file("core/Tasks/cut.json", r#"{"key": "cut", "attributes": {"type": "6", "#)
        .file("core/Workflows/flow.json", workflow)
        .file("core/Views/commented.json", "// a view\n{}")
        .file("dist/Tasks/cached.json", cache_aside("cached", "source", json!({"key": "old"})));
    assert_eq!(folder.tasks_in(&["."]), ["core/cached@1.0.0"]);
}

#[test]
fn a_task_belongs_to_its_own_project_however_it_is_reached() {
    let folder = Folder::new()
        .file("project/vnext.config.json", json!({"runtimeVersion": "soon"}))
        .file("project/Tasks/a.json", sound("a"))
        .file("outside/b.json", sound("b"))
        .link("linked", "project/Tasks")
        .link("linked.json", "project/Tasks/a.json");
    for path in
        ["project", "project/Tasks/a.json", "outside/../project/Tasks", "linked", "linked.json"]
    {
        let faults = folder.faults_in(&[path]);
        assert_mentions(faults.concat(), &["vnext.config.json: runtimeVersion: must be a version"]);
    }
    assert_eq!(folder.check_from("project/Tasks", &["."]).1, 1);
    assert_eq!(folder.check_from("project", &["../outside"]).1, 0);
}

#[test]
fn a_reference_picks_its_domain_and_the_highest_version_that_it_names() {
    let source = |domain: &str, version: &str| {
        let mut task = http_get("source", &format!("{NOWHERE}/{domain}/{version}"));
        (task["domain"], task["version"]) = (domain.into(), version.into());
        task
    };
    let sources = [
        ("core", "1.0.0"),
        ("core", "1.10.0"),
        ("core", "1.9.0"),
        ("core", "2.0.0"),
        ("loans", "3.0.0"),
    ];
    for (reference, picked) in [
        (json!({"key": "source", "domain": "core", "version": "1.0.0"}), "core/1.0.0"),
        (json!({"key": "source", "domain": "core", "version": 1}), "core/1.10.0"),
        (json!({"key": "source", "version": "Latest"}), "core/2.0.0"),
        (json!({"key": "source", "domain": "loans", "version": "", "flow": ""}), "loans/3.0.0"),
    ] {
        let (output, _) = Folder::new()
            .file("sources.json", json!(sources.map(|(domain, version)| source(domain, version))))
            .file("a.json", definition("a", 18, json!({"key": "k", "sourceTask": reference})))
            .check(&["."]);
        assert_mentions(&output, &[&format!("(Http {NOWHERE}/{picked})")]);
    }
}
