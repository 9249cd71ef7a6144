# shellcheck shell=bash disable=SC2154
# Sourced by .ci/run, to run the parts of the stages that it defines.

has_part() { declare -F "$1" >/dev/null; }

# Sets `status`. The function stops at its first error, and the caller goes on.
attempt() {
  set +e
  (
    set -e
    "$@"
  )
  status=$?
  set -e
}

# Waits for a part that runs in the background, prints its output once, and gives its status.
await() {
  has_part "$1" || return 0
  until [[ -s $logs/$1.status ]]; do sleep 0.5; done
  cat "$logs/$1.log"
  : >"$logs/$1.log"
  return "$(<"$logs/$1.status")"
}

run_ahead() {
  if [[ $1 == prepare ]]; then renice --priority 19 --pid "$BASHPID" >/dev/null; fi
  for stage in "${stages[@]}"; do
    has_part "$1_$stage" || continue
    if [[ $1 == prepare ]] && has_part "tools_$stage"; then
      until [[ -s $logs/tools_$stage.status ]]; do sleep 0.5; done
    fi
    attempt "$1_$stage" &>"$logs/$1_$stage.log"
    echo "$status" >"$logs/$1_$stage.status"
  done
}

run_stage() {
  [[ $1 == release ]] || await "tools_$1" # That one compiles first.
  await "prepare_$1"
  if has_part "stage_$1"; then "stage_$1"; fi
}

# Logs are often read from their end alone, which may be far from the stage that failed.
repeat_failures() {
  echo "FAIL: $1"
  grep --text --extended-regexp --max-count=6 --after-context=2 --no-group-separator \
    'FAILED|: Failure$|\*\*\*|: (fatal )?error' "$logs/$1.log" | cut -c -400 | sed -n "/./s/^/FAIL: $1: /p" || true
}

choose_stages() {
  stages=("${@:-${all_stages[@]}}")
  for stage in "${stages[@]}"; do
    if [[ " ${all_stages[*]} " != *" $stage "* ]]; then
      echo "There is no stage '$stage'. The stages are: ${all_stages[*]}" >&2
      exit 2
    fi
  done
}

run_stages() {
  rm -rf "$logs" && mkdir "$logs"
  set -m # Each gets a process group, through which all that it started can be ended.
  run_ahead tools </dev/null &
  groups=("-$!")
  run_ahead prepare </dev/null &
  groups+=("-$!")
  set +m
  trap 'kill -- "${groups[@]}" 2>/dev/null || true' EXIT

  failed=()
  for stage in "${stages[@]}"; do
    echo "==== $stage"
    start=$SECONDS
    attempt run_stage "$stage" &> >(tee "$logs/$stage.log")
    ((status == 0)) || failed+=("$stage")
    echo "==== $stage ended with status $status after $((SECONDS - start)) s"
  done

  if ((${#failed[@]} > 0)); then
    for stage in "${failed[@]}"; do repeat_failures "$stage"; done
    exit 1
  fi
  echo PASS
}
