#!/usr/bin/env bash
# Records what a release offers and stores, for test_compatibility.py: tests/released/write.sh COMMIT
set -euo pipefail
here=$(realpath "$(dirname "$0")")
source=$(mktemp -d)
git archive "$1" | tar -x -C "$source"
export PYTHONPATH=$source/clients:$source/services:$source/trainer HF_HUB_OFFLINE=1

# Runs record their folder, so it has a plain name.
mkdir /tmp/project
cd /tmp/project
cp "$here"/{run.toml,problems.jsonl} .
cp -r "$here/model" .
export XDG_CACHE_HOME=$source/cache HINTRL_DATABASE_URL=sqlite:///hints.db
python -m hintrl hints import "$here/first_hints.jsonl"
python -m hintrl hints import "$here/second_hints.jsonl"
python -m hintrl train run.toml --set output=full
python -m hintrl train run.toml --set output=lora --set lora.rank=2 --set guidance.name=ladder --set guidance.remember=1

find full lora -name README.md -delete  # peft's blank model cards
mkdir "$here/$1"
mv full lora hints.db "$here/$1"
cp "$source"/examples/{custom_method,with_trl}.py "$here/$1"
python "$here/interfaces.py" > "$here/$1/interfaces.txt"
rm -r "$source" /tmp/project
