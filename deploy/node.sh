#!/usr/bin/env bash
# All that troupe does on a cluster's node. `troupe up` copies it there, within ~/.troupe/bundle.
#
#   setup [head]         Install Python, Redis and troupe's requirements; on the head, monitoring too
#   head [OPTION...]     Start Ray, Prometheus and Grafana. Options go to `ray start`, and alerts
#                        to the URL in $TROUPE_ALERTMANAGER
#   worker [OPTION...]   Start Ray, and join $RAY_HEAD_IP
#   stop                 Stop what this script started, and no other Ray
#   troupe WORD...       Run the command, among the submitted runs
set -euo pipefail

MICROMAMBA=2.9.0-0 REDIS=8.8.0 PROMETHEUS=3.16.0 GRAFANA=13.3.2 GRAFANA_BUILD=44555861735
if [ "$(uname -m)" = x86_64 ]; then
  conda=64 go=amd64
  micromamba_sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3
  prometheus_sha256=68727009472a2c02e1ff7f062fd5b3e637285bffc8fc2d340c76fb449d6e0f34
  grafana_sha256=e6f06cf4ad96a4809294c2e78d3ebe6bc42a79bff36ffe35eefbe502fc19aa87
else
  conda=aarch64 go=arm64
  micromamba_sha256=9f93b974adcb4d166996af969b6cd371287d1a3e52733704727884d9b74cb7a7
  prometheus_sha256=fd8571b8162f4020232d886f17340bcf92e1722985ae3b4c1d096157826c0fbe
  grafana_sha256=366f33263bf92a615644b129cb1f465eb32d632e48c6157c1831ca0194385a56
fi

root=$HOME/.troupe
export PATH=$root/env/bin:$root/prometheus:$root/grafana/bin:$root/bin:$PATH PYTHONPATH=$root/bundle
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
export RAY_process_group_cleanup_enabled=true RAY_JOB_STOP_WAIT_TIME_S=120 RAY_SCHEDULER_EVENTS=0
unset OMP_NUM_THREADS PYTHONWARNINGS # Ray's launcher sets them.
# The address at which the launcher reached this node, which in a cloud is its private one.
read -r _ _ reached _ <<<"${SSH_CONNECTION:-}"
address=${TROUPE_NODE_IP:-$reached}
port=${TROUPE_RAY_PORT:-6379}
mkdir -p "$root/runs" "$root/monitor" "$root/bin"
chmod 700 "$root"
cd "$root/runs"

setup() {
  # `troupe up` names the laptop's 3.14, down to the patch, on which Ray's nodes must agree.
  local version
  version=$(<"$root/bundle/python-version")
  local abi=${version%.*}
  # The build's name rules out the free-threaded one, for which Ray has no wheel.
  local packages=("python=$version=*_cp${abi/./}" pip "redis-server=$REDIS")
  [ -d "$root/env/lib/python$abi" ] || rm -rf "$root/env" # Another Python's packages are of no use.
  step "Installing Python $version and Redis"
  if ! command -v micromamba >/dev/null; then
    download "$root/bin/micromamba" "$micromamba_sha256" \
      "https://github.com/mamba-org/micromamba-releases/releases/download/$MICROMAMBA/micromamba-linux-$conda"
    chmod +x "$root/bin/micromamba"
  fi
  micromamba "$([ -d "$root/env/conda-meta" ] && echo install || echo create)" \
    --yes --quiet --root-prefix "$root/conda" --prefix "$root/env" \
    --override-channels --channel conda-forge "${packages[@]}"
  step "Installing torch and the other packages, which takes minutes"
  # Without a GPU, spare the node gigabytes of CUDA.
  command -v nvidia-smi >/dev/null || python -m pip install --quiet --no-deps \
    --index-url https://download.pytorch.org/whl/cpu "$(grep ^torch= "$root/bundle/requirements.txt")" || true
  python -m pip install --quiet --only-binary :all: --requirement "$root/bundle/requirements.txt"
  [ "${1:-}" = head ] || return 0
  step "Installing Prometheus and Grafana"
  # conda-forge's Prometheus has no web pages.
  unpack prometheus "$prometheus_sha256" \
    "https://github.com/prometheus/prometheus/releases/download/v$PROMETHEUS/prometheus-$PROMETHEUS.linux-$go.tar.gz"
  unpack grafana "$grafana_sha256" \
    "https://dl.grafana.com/grafana/release/$GRAFANA/grafana_${GRAFANA}_${GRAFANA_BUILD}_linux_$go.tar.gz"
}

# `troupe up` shows these lines, and keeps the others for its log.
step() { echo "troupe step: $1"; }

# download FILE SHA256 URL. There is no such file afterwards unless it has that checksum.
download() {
  curl -fsSL --retry 3 -o "$1.part" "$3" || return
  sha256sum --check --status <<<"$2  $1.part" && mv "$1.part" "$1" && return
  rm "$1.part"
  echo "$3 does not have the expected checksum, so it is not used." >&2
  return 1
}

# unpack PROGRAM SHA256 URL, unless the node has that release, or its own. Training does without.
unpack() {
  local folder=$root/$1 found
  found=$(command -v "$1") || true
  [[ -e $folder/$2 || ($found && $found != "$folder"/*) ]] && return
  if download "$folder.tar.gz" "$2" "$3"; then
    rm -rf "$folder" && mkdir "$folder"
    tar -xzf "$folder.tar.gz" --strip-components 1 -C "$folder" && touch "$folder/$2"
    rm "$folder.tar.gz"
  else
    step "Going on without $1, whose download failed"
  fi
}

# A service holds the lock on its pid file for as long as it lives, so a stale id is never signalled.
is_running() { ! flock --nonblock --shared "$root/$1.pid" true; }

# start NAME READY COMMAND...: in the background, until its log says READY.
start() {
  local name=$1 ready=$2
  shift 2
  stop "$name"
  : >"$root/$name.log"
  setsid --wait flock --close "$root/$name.pid" bash -c 'echo $PPID >"$0"; exec "$@"' "$root/$name.pid" \
    env PYTHONUNBUFFERED=1 "$@" </dev/null >>"$root/$name.log" 2>&1 &
  until grep -q "$ready" "$root/$name.log"; do
    if ! kill -0 $! 2>/dev/null; then
      echo "$name did not start on $address. The end of $root/$name.log:" >&2
      tail -n 15 "$root/$name.log" >&2
      return 1
    fi
    sleep 0.2
  done
}

# A service is a process group.
stop() {
  is_running "$1" || return 0
  local group=-$(cat "$root/$1.pid")
  kill -- "$group"
  for _ in {1..50}; do
    kill -0 -- "$group" 2>/dev/null && sleep 0.2 || return 0
  done
  kill -KILL -- "$group" || true
}

# Without --block, which would end all of Ray, and so the runs, if only its dashboard died.
start_ray() {
  ulimit -n "$(ulimit -Hn)"
  start ray "Ray is up" bash -c '"$@" && echo Ray is up && exec sleep infinity || kill 0' - \
    python -m ray.scripts.scripts start --disable-usage-stats ${address:+--node-ip-address="$address"} "$@"
}

command=$1
shift
case $command in
setup) setup "$@" ;;
head)
  start_ray --head --port="$port" --dashboard-host=127.0.0.1 \
    --dashboard-port="${TROUPE_DASHBOARD_PORT:-8265}" "$@"
  start monitor Prometheus: python -m troupe monitor "$root/runs" --data "$root/monitor" \
    ${TROUPE_ALERTMANAGER:+--alertmanager="$TROUPE_ALERTMANAGER"} ||
    step "Going on without monitoring, which did not start"
  ;;
worker) start_ray --address="$RAY_HEAD_IP:$port" "$@" ;;
stop) stop monitor && stop ray ;;
down)
  exec >"$root/down.log" 2>&1
  stop monitor && stop ray || true # The bill must stop whatever happens.
  for _ in {1..30}; do
    python -m cluster.launch.down_from_head && break || sleep 60
  done
  ;;
agent) exec python -m cluster.launch.head_agent "$@" ;;
troupe) exec python -m troupe "$@" ;;
*) echo "node.sh has no command $command." >&2 && exit 2 ;;
esac
