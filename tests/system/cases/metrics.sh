# shellcheck shell=bash
# The timer that writes node_exporter's textfile.

readonly textfile=/var/lib/prometheus/node-exporter/pinmem.prom

file_teardown() {
    systemctl stop pinmem-metrics.timer
    rm -rf /var/lib/prometheus
}

case_timer_writes_the_textfile_also_while_the_daemon_is_down() {
    install -d -o nobody "${textfile%/*}"
    systemctl start pinmem-metrics.timer
    wait_for grep -x 'pinmem_up 1' $textfile
    "${AS_NOBODY[@]}" test -r $textfile
    wait_for prints waiting systemctl show --value --property=SubState pinmem-metrics.timer

    reset_service
    systemctl start pinmem-metrics.service || true
    grep -x 'pinmem_up 0' $textfile
    wait_for prints waiting systemctl show --value --property=SubState pinmem-metrics.timer
}
