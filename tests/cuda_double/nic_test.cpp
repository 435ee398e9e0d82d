// The double of the NIC, over Soft-RoCE. It runs only in the guest of tests/guest.

#include <dlfcn.h>
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <sys/resource.h>

#include <cstring>

#include "base/units.hpp"
#include "codec/block.hpp"
#include "cuda_double/gpu_support.hpp"
#include "support/cluster.hpp"

namespace farspan::test {
namespace {

using ::testing::ElementsAre;

/// As the transport finds it.
void* find_verb(const char* symbol) {
  static void* const library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
  void* found = dlsym(RTLD_DEFAULT, symbol);
  if (found == nullptr && library != nullptr) found = dlsym(library, symbol);
  if (found == nullptr) throw std::runtime_error(fmt::format("cannot load {}", symbol));
  return found;
}

#define VERB(function) reinterpret_cast<decltype(&(function))>(find_verb(#function))

template <class Object>
using Held = std::unique_ptr<Object, int (*)(Object*)>;

/// One queue pair that is connected to itself, on the first RDMA device.
class NicOnDouble : public GpuTest {
 protected:
  static constexpr std::size_t kSize = 64_KiB;
  static constexpr int kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;

  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(GpuTest::SetUp());
    ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);

    ibv_device** devices = VERB(ibv_get_device_list)(nullptr);
    ASSERT_TRUE(devices != nullptr && devices[0] != nullptr) << "this test needs an RDMA device";
    context.reset(VERB(ibv_open_device)(devices[0]));
    VERB(ibv_free_device_list)(devices);
    ASSERT_TRUE(context);
    domain.reset(VERB(ibv_alloc_pd)(context.get()));
    queue.reset(VERB(ibv_create_cq)(context.get(), 8, nullptr, nullptr, 0));
    ASSERT_TRUE(domain && queue);
    ibv_qp_init_attr shape{};
    shape.send_cq = shape.recv_cq = queue.get();
    shape.qp_type = IBV_QPT_RC;
    shape.cap = {4, 1, 1, 1, 0};
    pair.reset(VERB(ibv_create_qp)(domain.get(), &shape));
    ASSERT_TRUE(pair);
    ASSERT_NO_FATAL_FAILURE(connect());

    source = by_address(bytes);
    ASSERT_TRUE(source);
    memory.emplace(kSize);
    cuda_double().repair();
  }

  void TearDown() override {
    memory.reset();
    GpuTest::TearDown();
  }

  void connect() {
    ibv_gid_entry entry{};
    const auto has_ipv4 = [&](std::uint32_t index) {
      in6_addr address{};
      if (VERB(_ibv_query_gid_ex)(context.get(), 1, index, &entry, 0, sizeof entry) != 0) {
        return false;
      }
      std::memcpy(&address, &entry.gid, sizeof address);
      return IN6_IS_ADDR_V4MAPPED(&address) != 0;
    };
    for (std::uint32_t index = 0; !has_ipv4(index); ++index) ASSERT_LT(index, 8U);

    ibv_qp_attr next{};
    next.port_num = next.ah_attr.port_num = 1;
    next.qp_access_flags = IBV_ACCESS_REMOTE_READ;
    next.path_mtu = IBV_MTU_1024;
    next.dest_qp_num = pair->qp_num;
    next.max_dest_rd_atomic = next.max_rd_atomic = 4;
    next.ah_attr.is_global = 1;
    next.ah_attr.grh.dgid = entry.gid;
    next.ah_attr.grh.sgid_index = entry.gid_index;
    next.ah_attr.grh.hop_limit = 1;
    next.timeout = 18;
    next.retry_cnt = 6;
    const auto move_to = [&](ibv_qp_state state, int mask) {
      next.qp_state = state;
      return VERB(ibv_modify_qp)(pair.get(), &next, IBV_QP_STATE | mask);
    };
    ASSERT_EQ(move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS), 0);
    ASSERT_EQ(move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
              0);
    ASSERT_EQ(move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
              0);
  }

  static device::Backend& gpu() { return device::backend("cuda:0"); }
  [[nodiscard]] Buffer on_gpu() const { return {memory->data(), kSize}; }

  Held<ibv_mr> by_address(Buffer buffer) {
    const auto release = VERB(ibv_dereg_mr);
    return {VERB(ibv_reg_mr_iova2)(domain.get(), buffer.data(), buffer.size(),
                                   cuda::address(buffer.data()), kAccess),
            release};
  }

  Held<ibv_mr> by_dma_buf(const device::Exposure& exposure) {
    const auto release = VERB(ibv_dereg_mr);
    return {VERB(ibv_reg_dmabuf_mr)(domain.get(), 0, exposure.pages.size(),
                                    cuda::address(exposure.pages.data()), exposure.dma_buf.get(),
                                    kAccess),
            release};
  }

  /// Reads kSize bytes in two halves, of which only the second is signalled.
  void start_read(const void* to, std::uint32_t local_key, const void* from,
                  std::uint32_t remote_key) {
    for (const std::size_t at : {std::size_t{0}, kSize / 2}) {
      ibv_sge piece{cuda::address(to) + at, kSize / 2, local_key};
      ibv_send_wr work{};
      work.wr_id = ++posted;
      work.sg_list = &piece;
      work.num_sge = 1;
      work.opcode = IBV_WR_RDMA_READ;
      work.send_flags = at == 0 ? 0 : IBV_SEND_SIGNALED;
      work.wr.rdma = {cuda::address(from) + at, remote_key};
      ibv_send_wr* refused = nullptr;
      ASSERT_EQ(ibv_post_send(pair.get(), &work, &refused), 0);
    }
  }

  void start_filling(const ibv_mr& target) {
    start_read(memory->data(), target.lkey, bytes.data(), source->rkey);
  }

  ibv_wc_status next_completion() {
    ibv_wc completion{};
    EXPECT_TRUE(eventually([&] { return ibv_poll_cq(queue.get(), 1, &completion) == 1; }));
    return completion.status;
  }

  /// Of the first block.
  std::uint32_t sum_on_gpu() {
    const auto sums = gpu().allocate_staging(4);
    auto* word = reinterpret_cast<std::uint32_t*>(sums->data());
    gpu().make_summer()->sum(memory->data(), 0, 1, word);
    return *word;
  }

  /// Flushes first.
  void expect_sum_of(const Bytes& contents) {
    gpu().flush_remote_writes();
    std::uint32_t expected = 0;
    codec::sum(contents.data(), 1, &expected);
    EXPECT_EQ(sum_on_gpu(), expected);
  }

  void expect_verified_read(const ibv_mr& target) {
    start_filling(target);
    ASSERT_EQ(next_completion(), IBV_WC_SUCCESS);
    expect_sum_of(bytes);
    EXPECT_TRUE(same_bytes(download(memory->data(), kSize), bytes));
  }

  Bytes bytes = random_bytes(kSize, 1);
  std::optional<PlainMemory> memory;
  Held<ibv_context> context{nullptr, VERB(ibv_close_device)};
  Held<ibv_pd> domain{nullptr, VERB(ibv_dealloc_pd)};
  Held<ibv_mr> source{nullptr, VERB(ibv_dereg_mr)};
  Held<ibv_cq> queue{nullptr, VERB(ibv_destroy_cq)};
  Held<ibv_qp> pair{nullptr, VERB(ibv_destroy_qp)};
  std::uint64_t posted = 0;
};

TEST_F(NicOnDouble, ReadLandsThroughADmaBuf) {
  auto target = by_dma_buf(gpu().expose(on_gpu()));
  ASSERT_TRUE(target);
  EXPECT_EQ(cuda_double().registered_bytes(), kSize);
  expect_verified_read(*target);
  target.reset();
  memory.reset();
  EXPECT_THAT(cuda_double().events(),
              ElementsAre("export", "register dma-buf", "flush", "sum", "deregister", "free"));
  EXPECT_EQ(cuda_double().bytes_to_device(), 0U);
}

TEST_F(NicOnDouble, ReadLandsThroughPeermem) {
  cuda_double().set_attribute(0, cuda::DeviceAttribute::dma_buf_supported, 0);
  cuda_double().set_peermem(true);
  const auto target = by_address(gpu().expose(on_gpu()).pages);
  ASSERT_TRUE(target);
  expect_verified_read(*target);
  EXPECT_THAT(cuda_double().events(), ElementsAre("register peermem", "flush", "sum"));
}

TEST_F(NicOnDouble, PeerReadsWhatWasWrittenAfterTheRegistration) {
  const auto region = by_dma_buf(gpu().expose(on_gpu()));
  ASSERT_TRUE(region);
  const Bytes written = random_bytes(kSize, 2);
  upload(memory->data(), written);
  start_read(bytes.data(), source->lkey, memory->data(), region->rkey);
  ASSERT_EQ(next_completion(), IBV_WC_SUCCESS);
  EXPECT_TRUE(same_bytes(bytes, written));
}

TEST_F(NicOnDouble, RefusalsSetErrno) {
  const device::Exposure exposure = gpu().expose(on_gpu());
  const auto error_of = [](const Held<ibv_mr>& region) { return region ? 0 : errno; };
  EXPECT_EQ(error_of(by_address(exposure.pages)), EFAULT);
  cuda_double().set_bar1_bytes(kSize - 1);
  EXPECT_EQ(error_of(by_dma_buf(exposure)), ENOMEM);
  cuda_double().set_nic_dma_buf(false);
  EXPECT_EQ(error_of(by_dma_buf(exposure)), EOPNOTSUPP);
  EXPECT_EQ(cuda_double().registered_bytes(), 0U);
}

TEST_F(NicOnDouble, SumNeedsTheCompletionAndThenAFlush) {
  const auto target = by_dma_buf(gpu().expose(on_gpu()));
  ASSERT_TRUE(target);
  start_filling(*target);
  gpu().flush_remote_writes();
  EXPECT_DEATH(sum_on_gpu(), "CUDA double: .*completion has not been seen");
  ASSERT_EQ(next_completion(), IBV_WC_SUCCESS);
  EXPECT_DEATH(sum_on_gpu(), "CUDA double: .*has not been flushed");
}

TEST_F(NicOnDouble, DestroyingTheQueuePairEndsItsWrites) {
  const auto target = by_dma_buf(gpu().expose(on_gpu()));
  ASSERT_TRUE(target);
  start_filling(*target);
  pair.reset();
  expect_sum_of(download(memory->data(), kSize));
}

TEST_F(NicOnDouble, FailedCompletionsEndTheirWrites) {
  const auto target = by_dma_buf(gpu().expose(on_gpu()));
  ASSERT_TRUE(target);
  upload(memory->data(), filled(kSize, 7));
  start_read(memory->data(), target->lkey, bytes.data() + kSize, source->rkey);
  for (int half = 0; half < 2; ++half) EXPECT_NE(next_completion(), IBV_WC_SUCCESS);
  expect_sum_of(filled(kSize, 7));
}

TEST_F(NicOnDouble, MemoryOutlivesItsRegistration) {
  const auto target = by_dma_buf(gpu().expose(on_gpu()));
  ASSERT_TRUE(target);
  EXPECT_DEATH(memory.reset(), "CUDA double: .*still registered");
}

TEST_F(NicOnDouble, StaleRegistrationMissesTheNewMemoryAtItsAddress) {
  cuda_double().allow_free_while_registered(true);
  cuda_double().reuse_addresses(true);
  const std::byte* address = memory->data();
  const auto stale = by_dma_buf(gpu().expose(on_gpu()));
  ASSERT_TRUE(stale);
  memory.emplace(kSize);
  ASSERT_EQ(memory->data(), address);
  upload(memory->data(), filled(kSize, 7));
  start_filling(*stale);
  ASSERT_EQ(next_completion(), IBV_WC_SUCCESS);
  EXPECT_TRUE(same_bytes(download(address, kSize), filled(kSize, 7)));
}

}  // namespace
}  // namespace farspan::test
