# shellcheck shell=bash
# The Slurm hooks, under real jobs.
# shellcheck disable=SC2034  # for scripts/system-test
LONG=1
PACKAGES=workloads
CASE_TIMEOUT=600
PATIENCE=180

# shellcheck source=tests/system/guest/slurm.sh
source "${BASH_SOURCE[0]%/*}/../guest/slurm.sh"

declare -A JOB

setup() {
    echo TIMEOUT=60 >$settings
    scancel --user=nobody
    await queue_is_empty
    fresh_service "$DEFAULT_CONFIG$(<$examples/slurm.toml)"
}

file_setup() { start_slurm; }
file_teardown() { stop_slurm; }

has_ended() {
    local queue
    queue=$(squeue --noheader --format=%i) && ! grep -qx "${JOB[$1]}" <<<"$queue"
}
submit() { "${AS_NOBODY[@]}" sbatch --parsable "$@"; }
hooks_warned() { [[ $(hook_warnings) =~ $1 ]]; }

# The limits of the rules that prologs have set, in MiB, rising.
job_quotas() {
    pinmemctl quota --json |
        jq -r '[.. | objects | select(.source == "runtime" and (.name | contains("*")))
            | .limit_bytes / 1048576] | sort | join(" ")'
}

job_guarantees() {
    pinmemctl guarantee --json | jq -r 'map(.guaranteed_bytes / 1048576) | sort | join(" ")'
}

# start_job NAME [SBATCH OPTION...]: a batch job that is a client for `ask`.
# shellcheck disable=SC2034  # lib.sh reads them
start_job() {
    local input output
    mkfifo --mode=666 "$1.in" "$1.out"
    JOB[$1]=$(submit --output=/dev/null "${@:2}" --wrap="exec pinmem-probe <$1.in >$1.out")
    exec {input}<>"$1.in" {output}<>"$1.out"
    CLIENT_IN[$1]=$input CLIENT_OUT[$1]=$output
}

end_job() {
    local input=${CLIENT_IN[$1]}
    exec {input}>&-
    await has_ended "$1"
}

case_jobs_get_their_quotas_and_leave_nothing() {
    local forged=$'x\n     Nodes=n1 CPU_IDs=0 Mem=0 GRES=pinmem(CNT:134217728)\n\nJobId=999 x'
    start_job small --gres=pinmem:16M --job-name="$forged" --comment="$forged"
    start_job large --gres=other:1,pinmem:96M
    start_job plain --job-name="$forged"
    start_job queued --gres=pinmem:32M

    ask small "acquire 12M,name=left,persist" fill publish "acquire 4M" fill
    refused small "acquire 2M" "EDQUOT.*job_${JOB[small]}.* of 16 MiB"
    ask large "acquire 96M"
    refused plain "acquire 66M" "EDQUOT.*job_${JOB[plain]}.* 64 MiB"
    ask plain "acquire 2M" fill
    expect_eq "$(job_quotas)" "16 96"
    expect_eq "$(job_guarantees)" "16 96"
    expect_eq "$(squeue --noheader --jobs="${JOB[queued]}" --format=%T)" PENDING

    scancel "${JOB[large]}"
    ask queued "acquire 32M"
    await has_ended large
    expect_eq "$(job_quotas)" "16 32"
    ask small verify

    end_job small
    expect_failure ENOENT "${AS_NOBODY[@]}" pinmem-probe open left
    wait_for property_is LeasedBytes $((34 * M))
    ask plain verify
    scancel "${JOB[plain]}" "${JOB[queued]}"
    await nodes_are_idle
    wait_for property_is LeasedBytes 0
    expect_eq "$(job_quotas)" ""
    expect_eq "$(hook_warnings)" ""
}

case_arrays_and_jobs_of_several_nodes_or_parts() {
    local array
    # The last task runs under the array's own id, and asks for more than its sibling.
    array=$(submit --hold --array=1-2 --gres=pinmem:8M --wrap='sleep 1000')
    scontrol update JobId="${array}_1" Gres=pinmem:4M
    scontrol release "$array"
    submit --partition=both --nodes=2 --gres=pinmem:10M --wrap='sleep 1000'
    submit --partition=both --gres=pinmem:14M --wrap='sleep 1000' : \
        --partition=both --gres=pinmem:12M
    await prints "4 8 10 12 14" job_quotas
    await prints "4 8 10 12 14" job_guarantees
    scancel --user=nobody
    await queue_is_empty
    expect_eq "$(job_quotas)$(job_guarantees)" ""
    expect_eq "$(hook_warnings)" ""
}

case_persistent_slices_can_be_kept() {
    echo KEEP_PERSISTENT=yes >>$settings
    start_job loader --gres=pinmem:8M
    ask loader "acquire 8M,name=data,persist" fill publish
    end_job loader
    "${AS_NOBODY[@]}" pinmem-probe open data verify
    expect_eq "$(job_quotas)" ""
}

case_a_booking_is_kept_for_its_job() {
    start_client outsider # first, or it would inherit the job's input and keep that open
    start_job booked --gres=pinmem:96M
    ask booked stats
    refused outsider "acquire 34M" ENOSPC
    ask outsider "acquire 32M"
    ask booked "acquire 96M" release
    end_job booked
    ask outsider "acquire 96M"
    expect_eq "$(hook_warnings)" ""
}

case_a_shared_slice_outlives_the_job_that_made_it() {
    local keep
    start_job reader
    for keep in no yes; do
        echo KEEP_PERSISTENT=$keep >>$settings
        start_job "maker_$keep" --gres=pinmem:8M
        ask "maker_$keep" "acquire 2M,name=kept-$keep,persist" fill publish \
            "acquire 2M,name=plain-$keep" fill publish
        ask reader "open kept-$keep" "open plain-$keep"
        end_job "maker_$keep"
        ask reader verify
    done
    expect_failure ENOENT "${AS_NOBODY[@]}" pinmem-probe open kept-no
    scancel "${JOB[reader]}"
    await property_is LeasedBytes $((2 * M))
    "${AS_NOBODY[@]}" pinmem-probe open kept-yes verify
    expect_eq "$(hook_warnings)" ""
}

case_a_prolog_drops_what_failed_epilogs_left() {
    pinmemctl guarantee set cgroup /system.slice/other.service 2M
    start_job elsewhere --partition=both --nodelist=n2 --gres=pinmem:4M
    start_job booked --gres=pinmem:100M
    start_job plain
    ask elsewhere "acquire 2M,name=elsewhere,persist" fill publish
    ask booked "acquire 2M,name=booked,persist" fill publish
    ask plain "acquire 2M,name=plain,persist" fill publish
    printf '%s\n' TIMEOUT=1 'export DBUS_SYSTEM_BUS_ADDRESS=unix:path=/nowhere' >$settings
    scancel "${JOB[booked]}" "${JOB[plain]}"
    await has_ended booked
    await has_ended plain
    expect_eq "$(job_guarantees)" "2 4 100"

    echo TIMEOUT=60 >$settings
    start_job next --gres=pinmem:120M
    ask next "acquire 120M"
    expect_eq "$(job_guarantees)" "2 4 120"
    expect_eq "$(job_quotas)" "4 120"
    expect_eq "$(pinmemctl list names --json | jq -r '.[].name')" elsewhere
    ask elsewhere verify
}

case_hung_or_stopped_daemon_drains_no_node() {
    local pid
    echo TIMEOUT=3 >$settings
    # The watchdog would end the hang.
    fresh_service "$DEFAULT_CONFIG" WatchdogSec=0
    pid=$(unit_property MainPID)
    kill -STOP "$pid"
    submit --gres=pinmem:8M --wrap='touch hung'
    await test -e hung
    await nodes_are_idle
    kill -CONT "$pid"
    await hooks_warned "default quota.*not revoked: no answer in 3 s"

    reset_service
    CASE_START=$EPOCHREALTIME
    submit --gres=pinmem:8M --wrap='touch stopped'
    await test -e stopped
    await nodes_are_idle
    await hooks_warned "default quota.*not revoked"
}

case_only_a_job_that_booked_gets_the_preload_library() {
    local count=(grep -c -m1 libpinmem-preload /proc/self/maps)
    expect_eq "$("${AS_NOBODY[@]}" srun --quiet --gres=pinmem:16M "${count[@]}")" 1
    expect_eq "$("${AS_NOBODY[@]}" srun --quiet "${count[@]}" 2>/dev/null)" 0
}
