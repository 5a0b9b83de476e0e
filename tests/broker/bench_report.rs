//! The HTML reports of `tailrace bench`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Output;

use serde_json::{Value, json};

use crate::support::broker::{Broker, TAILRACE};
use crate::support::files;
use crate::support::process::command;

fn assert_self_contained(html: &str) {
    let html = html.replace("xmlns=\"http://www.w3.org/2000/svg\"", "");
    for sign in ["<script", "<img", "<link", "href=", "src=", "url(", "http"] {
        assert!(!html.contains(sign), "{sign} in {html}");
    }
}

#[test]
fn a_run_writes_its_throughput_and_latency_as_charts() {
    let broker = Broker::new(1).started();
    let run = |file: &Path| {
        let mut bench = command(TAILRACE);
        bench.args([
            "bench",
            "end-to-end",
            "--rate",
            "1000",
            "--records",
            "2500",
            "--json",
        ]);
        bench.args(["--bootstrap", &broker.address().to_string(), "--html"]);
        bench.arg(file).output().unwrap()
    };
    let refused = run(&broker.home().join("absent/report.html"));
    assert!(
        !refused.status.success() && refused.stdout.is_empty(),
        "{refused:?}"
    );

    let file = broker.home().join("report.html");
    fs::write(&file, "an earlier report").unwrap();
    assert!(run(&file).status.success());
    let html = fs::read_to_string(&file).unwrap();
    assert!(html.starts_with("<!doctype html>"));
    assert_eq!(html.matches("<svg").count(), 2);
    for text in [
        "Records a second",
        "\nconsumed\n",
        "\np99.9\n",
        "\nend to end\n",
        "<td>records</td><td>2,500</td>",
    ] {
        assert!(html.contains(text), "no {text:?} in {html}");
    }
    assert_self_contained(&html);
}

fn render(page: &Value, file: &Path) -> Output {
    let input = file.with_extension("json");
    fs::write(&input, page.to_string()).unwrap();
    let mut render = command(TAILRACE);
    render.args(["bench", "render", "--html"]).arg(file);
    render.stdin(File::open(input).unwrap()).output().unwrap()
}

#[test]
fn names_stay_text_and_a_bad_chart_is_refused() {
    let dir = files::scratch();
    let (file, text) = (dir.path().join("report.html"), "<script>&</svg>");
    let page = |kind: &str, values: Value| {
        let series = [json!({"name": text, "values": values})];
        let chart = json!({"title": text, "kind": kind, "labels": [text, "b"], "series": series});
        let section =
            json!({"title": text, "notes": [text], "charts": [chart], "table": [[text], [text]]});
        json!({"title": text, "sections": [section]})
    };
    for kind in ["bars", "lines", "log_lines"] {
        for values in [json!([0, 0]), json!([0.003, 9e17])] {
            assert!(render(&page(kind, values), &file).status.success());
            let html = fs::read_to_string(&file).unwrap();
            assert_eq!(
                html.matches("&lt;script&gt;&amp;&lt;/svg&gt;").count(),
                9,
                "{html}"
            );
            assert_self_contained(&html);
        }
    }
    let before = fs::read(&file).unwrap();
    for values in [json!([1]), json!([1, -1]), json!([1, 1e300]), json!("many")] {
        let refused = render(&page("lines", values), &file);
        assert_eq!(refused.status.code(), Some(1));
        assert_eq!(
            String::from_utf8(refused.stderr).unwrap().lines().count(),
            1
        );
    }
    assert_eq!(fs::read(&file).unwrap(), before);
}
