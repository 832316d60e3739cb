#!/bin/sh
# Test the committed package as installed outside the checkout: create a stack
# with the wheel, then check that a git URL installs the same files.
set -eu
cd "$(dirname "$0")/.."

work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
clone=$work_directory/clone
venv=$work_directory/venv

run_pip() { "$venv/bin/pip" --quiet --disable-pip-version-check "$@"; }

# Print the path and SHA-256 digest of each installed file and of the metadata.
list_installed_files() {
    grep -E '^heat_sched_plugins(/|.*/(METADATA|entry_points.txt),)' \
        "$venv"/lib/*/site-packages/heat_sched_plugins-*.dist-info/RECORD
}

"${PYTHON:-python3}" -m venv "$venv"
git clone --quiet . "$clone"
run_pip wheel --no-deps --wheel-dir "$work_directory" "$clone"
# Python compiles on demand the few modules that the sandbox imports.
run_pip install --no-compile pytest "$(ls "$work_directory"/*.whl)[sandbox]"
list_installed_files >"$work_directory/wheel-files"

# pytest puts the parent of tests/ on sys.path, so leave the package out of it.
mkdir "$work_directory/run"
cp -R "$clone/tests" "$clone/templates" "$clone/pyproject.toml" \
    "$work_directory/run"
(
    cd "$work_directory/run"
    unset PYTHONPATH
    "$venv/bin/pytest" tests/functional/test_create.py \
        -k 'partitions and openstack or too_few_hosts'
)

run_pip uninstall --yes heat-sched-plugins
run_pip install --no-compile "git+file://$clone"
list_installed_files | diff "$work_directory/wheel-files" -
"$venv/bin/heat-sched" --help >/dev/null
