# shellcheck shell=bash
# conda-forge's Apptainer, without setuid, on a SIF image: alone and inside a Slurm job.
# shellcheck disable=SC2034  # for scripts/system-test
LONG=1
PACKAGES=workloads
CASE_TIMEOUT=600
PATIENCE=180

# shellcheck source=tests/system/guest/containers.sh
source "${BASH_SOURCE[0]%/*}/../guest/containers.sh"
# shellcheck source=tests/system/guest/slurm.sh
source "${BASH_SOURCE[0]%/*}/../guest/slurm.sh"

readonly IMAGE=/opt/apptainer/client.sif
PATH=$PATH:/opt/apptainer/bin

apptainer() { "${AS_ALICE[@]}" apptainer "$@"; }

host_prepare() {
    stage_manual
    use_conda apptainer apptainer=1.4
    cd "$CONDA_DIR" || exit
    tar -cf "$STAGE/apptainer.tar" {etc,libexec,var}/apptainer \
        bin/{apptainer,fuse-overlayfs,*squashfs,squashfuse_ll} \
        lib/lib{fuse3,lz4,lzma,lzo2,seccomp,z,zstd}.so*
}

file_setup() {
    add_alice
    modprobe -a fuse overlay
    chmod 666 /dev/fuse # as udev would
    mkdir /opt/apptainer
    tar -C /opt/apptainer --no-same-owner -xf /host/apptainer.tar
    make_root root
    command apptainer build --mksquashfs-args=-no-compression $IMAGE root
}

file_teardown() { remove_alice; }

setup() { fresh_service "$DEFAULT_CONFIG"$'[quota.user]\nalice = "8M"'; }

case_recipe() { expect_recipe_to_serve Apptainer 'user alice'; }

case_a_contained_fake_root_is_its_user_and_outlasts_a_crash() {
    "${AS_NOBODY[@]}" pinmem-probe acquire 2M,name=private,persist fill publish
    start_client root apptainer exec --fakeroot --containall --bind /run/pinmem $IMAGE
    ask root "acquire 6M,name=data" fill publish
    "${AS_ALICE[@]}" pinmem-probe open data verify
    refused root "open private,owner=65534" EACCES

    crash_service
    ask root verify "acquire 2M" zeroed
    refused root "acquire 2M" 'EDQUOT.*user alice'
}

case_a_tenant_takes_the_users_place() {
    local mount=/run/user/1000/pinmem
    pinmemctl tenant add job7 --quota 16M
    mount --bind -o ro,X-mount.mkdir /run/pinmem.state/socket.tenants/job7 $mount
    trap 'umount /run/user/1000/pinmem' EXIT
    expect_failure 'backing=hugetlb.*EDQUOT.*tenant job7' \
        apptainer exec --bind $mount:/run/pinmem $IMAGE pinmem-probe acquire 16M acquire 2M
}

# Both a program that uses pinmem and one that the task prolog serves are held to the booking.
case_inside_a_slurm_job() {
    local programs='pinmem-probe acquire 8M acquire 2M; PINMEM_REPORT=1 pinner a6144 a4096'
    start_slurm
    trap stop_slurm EXIT
    fresh_service "$DEFAULT_CONFIG$(<$examples/slurm.toml)"
    recipe 'Apptainer in a Slurm job' | sed "s|IMAGE COMMAND|$IMAGE sh -c '$programs'|" >job.sh
    "${AS_ALICE[@]}" sbatch --wait --mem=500M --output=output job.sh || fail "$(cat output)"

    expect_match "$(<output)" $'backing=hugetlb[^\n]*\nerror EDQUOT[^\n]*/job_[0-9]+ '
    expect_match "$(<output)" 'cannot pin 4 MiB: .*/job_[0-9]+ '
    expect_match "$(<output)" '6 MiB in 1 call from the pool'
    await nodes_are_idle
    wait_for prints "0 0" property LeasedBytes GuaranteedBytes
    expect_eq "$(hook_warnings)" ""
}
