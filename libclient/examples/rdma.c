/* Registers a slice with ibv_reg_mr through the pin hooks, and has the first RDMA device write to
 * itself across the seam between two extents. Exits with 77 where there is no device. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <pinmem/pinmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PORT = 1, MESSAGE = 64 << 10, PATIENCE_SECONDS = 60, NO_DEVICE = 77 };

static void require(int holds, const char* what) {
    if (holds) return;
    fprintf(stderr, "failed: %s\n", what);
    exit(1);
}

static int pin(void* domain, void* base, size_t bytes, int read_only, void** handle) {
    const int writes = read_only ? 0 : IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    *handle = ibv_reg_mr(domain, base, bytes, IBV_ACCESS_REMOTE_READ | writes);
    return *handle != NULL ? 0 : -errno;
}

static int unpin(void* domain, void* base, size_t bytes, void* handle) {
    (void)domain, (void)base, (void)bytes;
    return -ibv_dereg_mr(handle);
}

/* Its own address. On Ethernet, one that comes from IPv4 needs no neighbour discovery. */
static struct ibv_ah_attr own_address(struct ibv_context* device) {
    static const uint8_t ipv4_prefix[12] = {[10] = 0xff, [11] = 0xff};
    struct ibv_port_attr port;
    require(ibv_query_port(device, PORT, &port) == 0, "ibv_query_port");
    struct ibv_ah_attr address = {.dlid = port.lid, .port_num = PORT, .grh.hop_limit = 1};
    address.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    require(ibv_query_gid(device, PORT, 0, &address.grh.dgid) == 0, "ibv_query_gid");
    for (int index = 0; index < port.gid_tbl_len && index <= UINT8_MAX; ++index) {
        union ibv_gid gid;
        if (ibv_query_gid(device, PORT, index, &gid) == 0 &&
            memcmp(gid.raw, ipv4_prefix, sizeof(ipv4_prefix)) == 0) {
            address.grh.dgid = gid;
            address.grh.sgid_index = (uint8_t)index;
            break;
        }
    }
    return address;
}

static struct ibv_qp* connect_to_self(struct ibv_pd* domain, struct ibv_cq* completions) {
    struct ibv_qp_init_attr shape = {
        .send_cq = completions,
        .recv_cq = completions,
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
    };
    struct ibv_qp* pair = ibv_create_qp(domain, &shape);
    require(pair != NULL, "ibv_create_qp");
    struct ibv_qp_attr state = {
        .port_num = PORT,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = pair->qp_num,
        .ah_attr = own_address(domain->context),
        .max_dest_rd_atomic = 1,
        .max_rd_atomic = 1,
        .min_rnr_timer = 12,
        .timeout = 18,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };
    const struct {
        enum ibv_qp_state state;
        int fields;
    } steps[] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
        {IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                          IBV_QP_MAX_QP_RD_ATOMIC},
    };
    for (size_t i = 0; i < sizeof(steps) / sizeof(*steps); ++i) {
        state.qp_state = steps[i].state;
        require(ibv_modify_qp(pair, &state, IBV_QP_STATE | steps[i].fields) == 0, "ibv_modify_qp");
    }
    return pair;
}

static void rdma_write(struct ibv_qp* pair, const struct ibv_mr* region, char* to, char* from) {
    struct ibv_sge source = {.addr = (uintptr_t)from, .length = MESSAGE, .lkey = region->lkey};
    struct ibv_send_wr request = {
        .sg_list = &source,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {.remote_addr = (uintptr_t)to, .rkey = region->rkey},
    };
    struct ibv_send_wr* refused;
    require(ibv_post_send(pair, &request, &refused) == 0, "ibv_post_send");
    struct ibv_wc done;
    int count = 0;
    for (const time_t end = time(NULL) + PATIENCE_SECONDS; count == 0 && time(NULL) < end;) {
        count = ibv_poll_cq(pair->send_cq, 1, &done);
    }
    require(count == 1, "the write did not complete");
    require(done.status == IBV_WC_SUCCESS, ibv_wc_status_str(done.status));
}

/* A real program takes what it gets. This one wants a seam to show. */
static pinmem_slice* acquire_with_seam(pinmem_client* client) {
    const pinmem_acquire_options later = {.struct_size = sizeof(later),
                                          .registration = PINMEM_REGISTER_OFF};
    for (size_t bytes = 2 << 20;; bytes *= 2) {
        pinmem_slice* slice;
        require(pinmem_acquire(client, bytes + 1, &later, &slice) == 0, pinmem_last_error());
        if (pinmem_slice_extents(slice, NULL, 0) > 1) return slice;
        pinmem_release(slice);
    }
}

int main(void) {
    struct ibv_device** devices = ibv_get_device_list(NULL);
    if (devices == NULL || devices[0] == NULL) {
        if (devices != NULL) ibv_free_device_list(devices);
        puts("there is no RDMA device");
        return NO_DEVICE;
    }
    struct ibv_context* device = ibv_open_device(devices[0]);
    require(device != NULL, "ibv_open_device");
    struct ibv_pd* domain = ibv_alloc_pd(device);
    struct ibv_cq* completions = ibv_create_cq(device, 2, NULL, NULL, 0);
    require(domain != NULL && completions != NULL, "ibv_alloc_pd and ibv_create_cq");
    struct ibv_qp* pair = connect_to_self(domain, completions);

    const pinmem_connect_options options = {
        .struct_size = sizeof(options), .pin = pin, .unpin = unpin, .user = domain};
    pinmem_client* client;
    require(pinmem_connect(&options, &client) == 0, pinmem_last_error());
    pinmem_slice* slice = acquire_with_seam(client);
    require(pinmem_slice_register(slice) == 0, pinmem_last_error());
    pinmem_range extent;
    pinmem_range registration;
    pinmem_slice_extents(slice, &extent, 1);
    require(pinmem_slice_registrations(slice, &registration, 1) == 1, "one memory region");

    char* message = pinmem_slice_data(slice);
    char* target = message + extent.size - (MESSAGE / 2);
    for (int i = 0; i < MESSAGE; ++i) message[i] = (char)(1 + (i % 251));
    rdma_write(pair, registration.handle, target, message);
    require(memcmp(target, message, MESSAGE) == 0, "the bytes arrived");
    printf("%s wrote %d bytes across the seam at %zu\n", ibv_get_device_name(devices[0]), MESSAGE,
           extent.size);

    ibv_destroy_qp(pair);
    require(pinmem_release(slice) == 0, pinmem_last_error());
    pinmem_disconnect(client);
    ibv_destroy_cq(completions);
    require(ibv_dealloc_pd(domain) == 0, "no memory region is left");
    ibv_close_device(device);
    ibv_free_device_list(devices);
}
