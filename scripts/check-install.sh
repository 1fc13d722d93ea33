#!/bin/bash
# Installs candlewick from a built wheel and from a git URL, and runs each away from the checkout.
# Dependencies are borrowed from .venv, which scripts/test.sh makes.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=$root/.venv/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

site_packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

install() {
    "$python" -m venv "$1"
    "$1/bin/pip" install --quiet --no-deps "$2"
    # A path in a .pth file is searched, but its own .pth files, which lead to the checkout, are not read.
    site_packages "$python" >"$(site_packages "$1/bin/python")/dependencies.pth"
    "$1/bin/python" -c "import candlewick, candlewick_data.settings as s
assert '$scratch' in candlewick.__file__ and '$scratch' in str(s.CONFIGS), (candlewick.__file__, s.CONFIGS)"
}

"$python" -m pip wheel --quiet --no-deps --wheel-dir dist "$root"
install wheel dist/candlewick-*.whl
wheel/bin/candlewick demo --out demo
test -s demo/forecast.png

install git "git+file://$root"
git/bin/candlewick pretrain --data demo/shards --out planned --config paper-small --dry-run >/dev/null
git/bin/candlewick forecast demo/candles/index/us/1d/NASDAQ.csv --model demo/model --horizon 5 --out nasdaq.csv
test -s nasdaq.csv
echo "The wheel and the git URL both install and run."
