"""The Grafana dashboard: the cluster, one run, and the λs side by side."""

from typing import Any, NamedTuple

_SOURCE = {"type": "prometheus", "uid": "unstyle"}
_RATE = "[$__rate_interval]"
_RUN = 'run=~"$run"'
# Finished trials have no current series, and still belong in a comparison.
_INFO = "max by (run, lambdas) (last_over_time(unstyle_run_info[$__range]))"
_WITH_LAMBDAS = f"* on (run) group_left (lambdas) topk by (run) (1, {_INFO})"
_BY_LAMBDAS = "{{lambdas}} ({{run}})"
_VALIDATED = "last_over_time(unstyle_validation_accuracy_percent[$__range])"
# A resumed run has had several processes, and only the last that validated counts.
_NEWEST = (
    "topk by (run) (1, last_over_time(unstyle_last_step_timestamp_seconds[$__range])"
    f" and on (run, instance) {_VALIDATED})"
)


class Panel(NamedTuple):
    title: str
    query: str
    legend: str = ""
    unit: str = "short"
    kind: str = "timeseries"


def _share(activity: str) -> str:
    return (
        f'sum by (run) (rate(unstyle_activity_seconds_total{{activity="{activity}"}}{_RATE}))'
        f" / sum by (run) (rate(unstyle_activity_seconds_total{_RATE}))"
    )


SECTIONS = {
    "Cluster": [
        Panel("Runs", "count(unstyle_run_info)", kind="stat"),
        Panel("Ranks", "count(unstyle_step)", kind="stat"),
        Panel("Images a second", f"sum(rate(unstyle_images_total{_RATE}))", kind="stat"),
        Panel("Restarts", "sum(unstyle_restarts)", kind="stat"),
        Panel(
            "Oldest last step", "time() - min(unstyle_last_step_timestamp_seconds)", "", "s", "stat"
        ),
        Panel("Alerts", 'count(ALERTS{alertstate="firing"}) or vector(0)', kind="stat"),
        Panel(
            "Progress",
            "max by (run) (unstyle_step) / max by (run) (unstyle_planned_steps)",
            "{{run}}",
            "percentunit",
        ),
        Panel("Waiting for data", _share("loading"), "{{run}}", "percentunit"),
        Panel("In collectives", _share("exchanging"), "{{run}}", "percentunit"),
    ],
    "One run: $run": [
        Panel("Images a second", f"rate(unstyle_images_total{{{_RUN}}}{_RATE})", "rank {{rank}}"),
        Panel(
            "Step time, 90th percentile",
            f"histogram_quantile(0.9, rate(unstyle_step_seconds_bucket{{{_RUN}}}{_RATE}))",
            "rank {{rank}}",
            "s",
        ),
        Panel(
            "Where the time goes",
            f"rate(unstyle_activity_seconds_total{{{_RUN}}}{_RATE})",
            "rank {{rank}} {{activity}}",
            "percentunit",
        ),
        Panel("Losses", f"unstyle_loss{{{_RUN}}}", "{{term}}"),
        Panel("Gradient norms", f"unstyle_gradient_norm{{{_RUN}}}", "{{group}}"),
        Panel("Learning rates", f"unstyle_learning_rate{{{_RUN}}}", "{{group}}", "sci"),
        Panel(
            "Source validation",
            f"unstyle_validation_accuracy_percent{{{_RUN}}}",
            "{{domain}}",
            "percent",
        ),
        Panel("A generator's health", f"unstyle_health{{{_RUN}}}", "{{figure}}"),
        Panel("Memory", f"unstyle_device_memory_bytes{{{_RUN}}}", "rank {{rank}}", "bytes"),
        Panel("Age of the checkpoint", f"unstyle_checkpoint_age_seconds{{{_RUN}}}", "age", "s"),
        Panel("Time to save", f"unstyle_checkpoint_duration_seconds{{{_RUN}}}", "save", "s"),
    ],
    "λ comparison": [
        Panel(
            "Latest source validation",
            f"sort_desc(avg by (run) ({_VALIDATED} and on (run, instance) {_NEWEST})"
            f" {_WITH_LAMBDAS})",
            _BY_LAMBDAS,
            "percent",
            "bargauge",
        ),
        Panel(
            "Source validation",
            f"avg by (run) (unstyle_validation_accuracy_percent) {_WITH_LAMBDAS}",
            _BY_LAMBDAS,
            "percent",
        ),
        Panel(
            "Classification loss",
            f'max by (run) (unstyle_loss{{term="classification"}}) {_WITH_LAMBDAS}',
            _BY_LAMBDAS,
        ),
    ],
}


def dashboard() -> dict[str, Any]:
    panels: list[dict[str, Any]] = []
    top = 0
    for title, own in SECTIONS.items():
        panels.append({"type": "row", "title": title, "gridPos": _box(0, top, 24, 1)})
        left, top, height = 0, top + 1, 0
        for panel in own:
            if left == 24:
                left, top = 0, top + height
            width, height = (4, 4) if panel.kind == "stat" else (8, 8)
            panels.append(_panel(panel) | {"gridPos": _box(left, top, width, height)})
            left += width
        top += height
    runs = {
        "name": "run",
        "type": "query",
        "datasource": _SOURCE,
        "query": "label_values(unstyle_run_info, run)",
        "refresh": 2,  # with the time range
        "multi": True,  # Grafana then escapes the names for a regular expression
    }
    return {
        "uid": "unstyle",
        "title": "unstyle",
        "schemaVersion": 39,
        "refresh": "10s",
        "time": {"from": "now-3h", "to": "now"},
        "templating": {"list": [runs]},
        "panels": [panel | {"id": number} for number, panel in enumerate(panels, start=1)],
    }


def _panel(panel: Panel) -> dict[str, Any]:
    is_instant = panel.kind != "timeseries"
    query = {"refId": "A", "expr": panel.query, "legendFormat": panel.legend}
    return {
        "type": panel.kind,
        "title": panel.title,
        "datasource": _SOURCE,
        "targets": [query | {"instant": is_instant, "range": not is_instant}],
        "fieldConfig": {"defaults": {"unit": panel.unit, "color": {"mode": "palette-classic"}}},
        "options": {"orientation": "horizontal"} if panel.kind == "bargauge" else {},
    }


def _box(x: int, y: int, w: int, h: int) -> dict[str, int]:
    return {"x": x, "y": y, "w": w, "h": h}
