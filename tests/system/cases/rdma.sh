# shellcheck shell=bash
# The ibv_reg_mr example, on the kernel's software RDMA device.

setup() { fresh_service $'[[pool]]\nsize = "256M"'; }

case_the_example_registers_a_slice() {
    command -v pinmem-example-rdma >/dev/null || skip "the example was built without libibverbs"
    modprobe -a dummy rdma_rxe || skip "the guest's kernel has no rdma_rxe"
    ip link add wire type dummy
    ip address add 192.0.2.1/24 dev wire
    ip link set wire up
    rdma link add rxe0 type rxe netdev wire
    trap 'rdma link delete rxe0; ip link delete wire' EXIT
    pinmem-example-rdma
    (($(property Grants) > 0)) || fail "the example took no slice"
    # A registration that outlived the slice would leave bytes missing.
    wait_for property_is ReadyBytes $((256 * M))
}
