"""What the dashboard shows. `python -m deploy.grafana.dashboard` writes dashboard.json from this."""

import json
from pathlib import Path

from deploy.grafana.panels import dashboard, graph, heatmap, stat, table

CHOSEN = 'instance=~"$instance"'
WORK = 'route=~"/sample|/loglik"'
GOOD, BAD = ("red", "green"), ("green", "red")


def now(name: str, *filters: str) -> str:
    return f"jumpflow_{name}{{{', '.join([CHOSEN, *filters])}}}"


def rate(name: str, by: str, *filters: str) -> str:
    return f"sum by ({by}) (rate({now(name, *filters)}[$__rate_interval]))"


def quantiles(name: str, by: str, *filters: str) -> dict[str, str]:
    buckets = rate(f"{name}_bucket", f"le, {by}", *filters)
    return {f"{{{{{by}}}}} p{q}": f"histogram_quantile({q / 100}, {buckets})" for q in (50, 99)}


UP = [
    stat("Replicas up", "Those that answer a scrape.", f"count({now('ready')}) or vector(0)", colours=GOOD),
    stat("Replicas ready", "Those that take work.", f"sum({now('ready')}) or vector(0)", colours=GOOD),
    stat(
        "Since the last start", "Of any replica.", f"time() - max({now('process_start_time_seconds')})", "s"
    ),
    stat(
        "Bad checkpoints",
        "Served files that cannot be loaded. The log names them.",
        f"sum({now('bad_checkpoints')})",
        colours=BAD,
    ),
]

LIVE = [
    table(
        "Live revisions",
        "A revision is a hash of the checkpoint's file.",
        f"max by (instance, model, revision, precision) ({now('model_info')})",
    ),
    graph(
        "Reloads",
        "Changes to the served files, a minute.",
        "short",
        {"{{outcome}}": f"60 * {rate('reloads_total', 'outcome')}"},
    ),
]

TRAFFIC = [
    graph(
        "Requests", "Whatever their status.", "reqps", {"{{route}}": rate("requests_total", "route", WORK)}
    ),
    graph(
        "Tokens a second",
        "Sampled or scored.",
        "short",
        {"{{model}} {{kind}}": rate("tokens_total", "model, kind")},
    ),
]

LOAD = [
    graph(
        "Engine busy",
        "The share of time spent in passes. With batches not yet full, a busy engine can still take more.",
        "percentunit",
        {"{{instance}}": rate("batch_seconds_sum", "instance")},
    ),
    graph(
        "Queue budget in use",
        "The cost of the admitted requests. Past the budget, new ones get 429.",
        "percentunit",
        {"{{instance}}": f"{now('queue_cost')} / {now('queue_budget')}"},
    ),
    graph(
        "Requests in hand",
        "Admitted and not yet ended.",
        "short",
        {"requests": f"sum({now('queue_depth')})", "open streams": f"sum({now('streams')})"},
    ),
]

WAITING = f"{rate('queue_seconds_sum', 'job')} / {rate('request_seconds_sum', 'job', WORK)}"
LATENCY = [
    graph(
        "Latency",
        "From arrival to reply, refusals included.",
        "s",
        quantiles("request_seconds", "route", WORK),
    ),
    graph(
        "Queue or compute",
        "Of all requests' time, the share before their first pass and the rest. The rest includes turns "
        "given to other requests.",
        "percentunit",
        {"queue": WAITING, "compute": f"1 - {WAITING}"},
        stacked=True,
    ),
]

STAGES = [
    graph("Wait for a first pass", "Grows with load.", "s", quantiles("queue_seconds", "kind")),
    graph("Time of one pass", "Grows with the model and the batch.", "s", quantiles("batch_seconds", "kind")),
]

LANE = "model, kind"
SKIPPED = rate("passes_skipped_total", "model")
BATCHES = [
    graph(
        "Batch fill",
        "Tokens held, of those that the batches had room for.",
        "percentunit",
        {"{{model}} {{kind}}": f"{rate('batch_tokens_sum', LANE)} / {rate('batch_room_tokens_total', LANE)}"},
    ),
    graph(
        "Sequences in a batch",
        "The mean.",
        "short",
        {"{{model}} {{kind}}": f"{rate('batch_size_sum', LANE)} / {rate('batch_size_count', LANE)}"},
    ),
    graph(
        "Passes skipped",
        "Euler steps in which nothing jumped, which cost nothing.",
        "percentunit",
        {"{{model}}": f"{SKIPPED} / ({SKIPPED} + {rate('passes_total', 'model')})"},
    ),
]

REFUSED = [
    graph("Refusals", "By the error's code.", "reqps", {"{{code}}": rate("refusals_total", "code")}, True),
    graph(
        "Replies other than 200",
        "499 is a client that left, and 500 a fault of the server's.",
        "reqps",
        {"{{status}}": rate("requests_total", "status", WORK, 'status!="200"')},
        stacked=True,
    ),
]

RESOURCES = [
    graph("Host memory", "Resident.", "bytes", {"{{instance}}": now("process_resident_memory_bytes")}),
    graph(
        "GPU memory",
        "Allocated to tensors, reserved by PyTorch, and on the card. Empty without a GPU.",
        "bytes",
        {"{{instance}} {{state}}": now("gpu_memory_bytes")},
    ),
    graph("CPU", "Cores in use.", "short", {"{{instance}}": rate("process_cpu_seconds_total", "instance")}),
]

SCORED = rate("percentile_count", "model")
DRIFT = [
    heatmap(
        "Percentiles of scored sequences",
        "Traffic like the validation data fills the ten bands evenly. The lowest holds the unusual.",
        rate("percentile_bucket", "le", 'le=~".+0[.]0"'),
    ),
    graph(
        "Unusual sequences",
        "The share at or under the 5th percentile. Traffic like the validation data has 5%.",
        "percentunit",
        {"{{model}}": rate("percentile_bucket", "model", 'le="5.0"') + f" / {SCORED}"},
    ),
]

DASHBOARD = dashboard(
    "jumpflow",
    "label_values(jumpflow_ready, instance)",
    {
        "Is it up, and which revision is live?": [UP, LIVE],
        "How busy is it?": [TRAFFIC, LOAD],
        "How slow is it, and where?": [LATENCY, STAGES],
        "How full are the batches, and how many passes are skipped?": [BATCHES],
        "What is refused?": [REFUSED],
        "How much memory does it use?": [RESOURCES],
        "Is the scored traffic drifting?": [DRIFT],
    },
)

if __name__ == "__main__":
    Path(__file__).with_suffix(".json").write_text(json.dumps(DASHBOARD, indent=2) + "\n")
