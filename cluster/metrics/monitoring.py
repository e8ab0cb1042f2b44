"""A Prometheus that finds runs by their folders, and a Grafana beside it if there is one."""

import json
import logging
import os
import re
import shutil
import socket
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from ruamel.yaml import YAML

from actors.errors import InputError
from cluster.metrics.run_states import find_runs, serve_states
from cluster.paths import DEPLOY
from cluster.run_folder import write_whole
from replay_server.hosting.child_process import start_child

_START_TIMEOUT_S = 25.0
_MAIN_PANELS = ("Score", "Steps a second", "Actors", "Actors' time", "Learner's time", "Policy lag")
_ALERTMANAGER = re.compile(
    r"(?P<scheme>https?)://(?P<address>[\w.:\[\]-]+)(?P<prefix>(/[\w.~-]*)*)"
)
_PACKAGED_PLUGINS = Path("/var/lib/grafana/plugins-bundled")
log = logging.getLogger("troupe")


def dashboard_queries() -> dict[str, list[str]]:
    """Each panel's, for all runs."""
    panels = json.loads((DEPLOY / "grafana/dashboards/troupe.json").read_bytes())["panels"]
    return {
        panel["title"]: [
            re.sub(r'{run=~"\$run"}|run=~"\$run", ', "", each["expr"]).replace(
                "$__rate_interval", "30s"
            )
            for each in panel["targets"]
        ]
        for panel in panels
        if "targets" in panel
    }


def _graph_page(prometheus: str) -> str:
    """Builds differ in where it is, and Debian's loses the queries on the way there."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"{prometheus}/graph", timeout=_START_TIMEOUT_S) as page:
            return page.url
    except urllib.error.HTTPError as error:  # It is still starting, but has led us there.
        return error.url


def links(ports: dict[str, int]) -> dict[str, str]:
    queries, fields = dashboard_queries(), dict[str, str]()
    for i, title in enumerate(_MAIN_PANELS):
        fields |= {f"g{i}.expr": queries[title][0], f"g{i}.tab": "0", f"g{i}.range_input": "15m"}
    prometheus = f"http://127.0.0.1:{ports['prometheus']}"
    graphs = f"{_graph_page(prometheus)}?{urlencode(fields)}"
    found = {"Prometheus": prometheus, "Main graphs": graphs}
    if "grafana" in ports:
        found["Grafana"] = f"http://127.0.0.1:{ports['grafana']}/d/troupe"
    return found


def free_port(wanted: int = 0) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise InputError(
            f"Cannot listen on 127.0.0.1:{wanted} ({error.strerror}). Change --port, or omit it."
        ) from error


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _targets(paths: Sequence[Path]) -> Iterator[dict[str, object]]:
    for name, _, status in find_runs(paths):
        if url := status.get("metrics_url"):
            address = urlsplit(url).netloc.replace("0.0.0.0", "127.0.0.1")
            yield {"targets": [address], "labels": {"run": name}}


def _prometheus_settings(alertmanager: str | None) -> str:
    settings = YAML(typ="safe").load(DEPLOY / "prometheus/prometheus.yml")
    if alertmanager:
        if not (url := _ALERTMANAGER.fullmatch(alertmanager)):
            raise InputError(
                "--alertmanager takes a URL without a password, such as http://127.0.0.1:9093."
            )
        where = {"scheme": url["scheme"], "path_prefix": url["prefix"] or "/"}
        where["static_configs"] = [{"targets": [url["address"]]}]
        settings["alerting"]["alertmanagers"].append(where)
    return json.dumps(settings)


class Monitor:
    def __init__(
        self,
        paths: Sequence[Path],
        port: int,
        data: Path | None,
        alertmanager: str | None,
        stack: ExitStack,
    ) -> None:
        """Without a folder for its `data`, the history ends with the monitor."""
        settings = _prometheus_settings(alertmanager)
        if not (prometheus := shutil.which("prometheus")):
            raise InputError(
                "prometheus is not on PATH. Install it: apt install prometheus, brew install "
                "prometheus, or a release from prometheus.io."
            )
        self._paths, self._listed = [path.expanduser().resolve() for path in paths], ""
        self.ports = {"prometheus": free_port(port)}
        data = data and data.expanduser().absolute()
        scratch = Path(tempfile.mkdtemp(prefix="troupe-monitor-"))
        shutil.copytree(
            DEPLOY / "prometheus", scratch, dirs_exist_ok=True, copy_function=shutil.copyfile
        )
        write_whole(scratch / "prometheus.yml", settings)
        states = stack.enter_context(serve_states(self._paths, "127.0.0.1", 0))
        self._states_target = {"targets": [urlsplit(states).netloc]}
        self._targets = scratch / "targets.json"
        self.refresh()
        options = {
            "config.file": scratch / "prometheus.yml",
            "storage.tsdb.path": (data or scratch) / "prometheus",
            "storage.tsdb.retention.size": "2GB",
            "web.listen-address": f"127.0.0.1:{self.ports['prometheus']}",
        }
        words = [prometheus, *(f"--{key}={value}" for key, value in options.items())]
        stack.enter_context(_server(words, scratch, self.ports["prometheus"], {}))
        if grafana := shutil.which("grafana"):
            self._start_grafana(Path(grafana).resolve(), stack)
        if data:
            write_whole(data / "ports.json", json.dumps(self.ports))

    def refresh(self) -> None:
        """Tell Prometheus of runs that have begun or ended."""
        if (listed := json.dumps([*_targets(self._paths), self._states_target])) != self._listed:
            write_whole(self._targets, listed)
            self._listed = listed

    def _start_grafana(self, program: Path, stack: ExitStack) -> None:
        scratch, port = Path(tempfile.mkdtemp(prefix="troupe-grafana-")), free_port()
        homes = program.parents[1], program.parents[1] / "share/grafana"
        home = next((each for each in homes if (each / "conf/defaults.ini").exists()), homes[1])
        variables = {
            "GF_SERVER_HTTP_PORT": port,
            "GF_PATHS_DATA": scratch,
            "GF_PATHS_LOGS": scratch,
            "GF_PATHS_PLUGINS": scratch,
            "GF_PATHS_PROVISIONING": DEPLOY / "grafana/provisioning",
            "TROUPE_DASHBOARDS": DEPLOY / "grafana/dashboards",
            "TROUPE_PROMETHEUS": f"http://127.0.0.1:{self.ports['prometheus']}",
        }
        # From 13.2, the Prometheus data source is a plugin, which Grafana's packages move there.
        if not (home / "data/plugins-bundled").is_dir() and _PACKAGED_PLUGINS.is_dir():
            variables["GF_PATHS_BUNDLED_PLUGINS"] = _PACKAGED_PLUGINS
        words = [program, "server", f"--homepath={home}", f"--config={DEPLOY}/grafana/grafana.ini"]
        try:
            stack.enter_context(_server(list(map(str, words)), scratch, port, variables))
            self.ports["grafana"] = port
        except InputError as error:
            log.warning("There will be no Grafana. %s", error)


@contextmanager
def _server(
    words: list[str], scratch: Path, port: int, variables: dict[str, object]
) -> Iterator[None]:
    env = os.environ | {name: str(value) for name, value in variables.items()}
    with start_child(words, scratch, env) as server:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not is_listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise InputError(
                    f"{words[0]} did not start:\n{(scratch / 'log').read_text()[-1000:]}"
                )
            time.sleep(0.05)
        yield
