#include "ops/cuda/device.h"

#include <limits>
#include <mutex>

#include "base/error.h"
#include "base/log.h"
#include "base/system.h"

namespace sluice::cuda {
namespace {

void require_gpu(std::size_t gpu) {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaErrorInsufficientDriver)
    fail("--device cuda needs an NVIDIA driver for CUDA 13 (580 or newer), and none was found");
  if (result != cudaSuccess) fail("--device cuda cannot be used: {}", cudaGetErrorString(result));
  if (gpu >= static_cast<std::size_t>(count))
    fail("--device cuda needs a GPU for each rank on a machine: this one wants GPU {}, and sees {}", gpu,
         count);
}

}  // namespace

void check(cudaError_t result, const char* call) {
  if (result == cudaErrorMemoryAllocation) fail("out of memory on the GPU, in {}; see --device-memory", call);
  if (result != cudaSuccess) fail("CUDA has failed in {}: {}", call, cudaGetErrorString(result));
}

// After a kernel fault every call fails, and the first failure has already reported the cause.
void check_release(cudaError_t result) {
  static std::once_flag once;
  if (result == cudaSuccess) return;
  std::call_once(once, [&] {
    warn(std::string("CUDA has failed to release something: ") + cudaGetErrorString(result));
  });
}

Event::Event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  event_.reset(event);
}

void Event::record(cudaStream_t stream) const { check(cudaEventRecord(handle(), stream), "cudaEventRecord"); }

bool Event::is_reached() const {
  const cudaError_t result = cudaEventQuery(handle());
  if (result != cudaErrorNotReady) check(result, "cudaEventQuery");
  return result == cudaSuccess;
}

void Event::hold_back(cudaStream_t stream) const {
  check(cudaStreamWaitEvent(stream, handle(), 0), "cudaStreamWaitEvent");
}

PinnedMemory::PinnedMemory(std::size_t bytes) : bytes_(bytes) {
  void* memory = nullptr;
  const cudaError_t result = cudaMallocHost(&memory, bytes);
  if (result == cudaErrorMemoryAllocation)
    fail("cannot lock {} of main memory for the GPU", format_bytes(bytes));
  check(result, "cudaMallocHost");
  memory_.reset(memory);
}

class Device::Lease : public Buffer::Owner {
 public:
  Lease(Device& device, std::span<std::byte> memory) : device_(device), memory_(memory) {}
  ~Lease() override { device_.dropped_.push_back(memory_); }

 private:
  Device& device_;
  std::span<std::byte> memory_;
};

Device::Device(std::size_t gpu) : gpu_(static_cast<int>(gpu)) {
  require_gpu(gpu);
  select();
  cudaDeviceProp facts{};
  check(cudaGetDeviceProperties(&facts, gpu_), "cudaGetDeviceProperties");
  name_ = facts.name;
  architecture_ = 10 * facts.major + facts.minor;
  multiprocessors_ = facts.multiProcessorCount;
  has_unified_memory_ = facts.integrated != 0;
  if (architecture_ < kOldestArchitecture)
    fail("{} is sm_{}, and Sluice needs sm_{} or newer", name_, architecture_, kOldestArchitecture);
  stream_ = make_stream();
  aside_ = make_stream();

  // Pages and recurrent states come and go all the time, so the pool keeps what it has been given.
  cudaMemPoolProps wanted{};
  wanted.allocType = cudaMemAllocationTypePinned;
  wanted.location.type = cudaMemLocationTypeDevice;
  wanted.location.id = gpu_;
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &wanted), "cudaMemPoolCreate");
  pool_.reset(pool);
  std::uint64_t all = std::numeric_limits<std::uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &all), "cudaMemPoolSetAttribute");
}

Device::~Device() {
  wait_nothrow();
  for (const std::span<std::byte> memory : dropped_)
    check_release(cudaFreeAsync(memory.data(), stream_.get()));
  wait_nothrow();
}

void Device::wait_nothrow() const {
  check_release(cudaSetDevice(gpu_));
  check_release(cudaStreamSynchronize(stream_.get()));
}

void Device::select() const { check(cudaSetDevice(gpu_), "cudaSetDevice"); }

std::uint64_t Device::free_bytes() const {
  // With unified memory, CUDA counts the page cache as used, though the system gives that up on demand.
  if (has_unified_memory_) return available_memory_bytes();
  select();
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return free;
}

cudaStream_t Device::stream() const {
  select();
  return stream_.get();
}

Stream Device::make_stream() const {
  select();
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  return Stream(stream);
}

void Device::wait() {
  ++counts_.waits;
  check(cudaStreamSynchronize(stream()), "a kernel or a copy");
}

void Device::wait_for(const Event& event) {
  ++counts_.waits;
  check(cudaEventSynchronize(event.handle()), "a kernel or a copy");
}

std::optional<Buffer> Device::try_allocate(std::size_t bytes) {
  if (bytes == 0) return Buffer();
  void* memory = nullptr;
  const cudaError_t result = cudaMallocFromPoolAsync(&memory, bytes, pool_.get(), stream());
  if (result == cudaErrorMemoryAllocation) return std::nullopt;
  check(result, "cudaMallocFromPoolAsync");
  allocated_ += bytes;
  return Buffer(Address(memory), bytes,
                std::make_unique<Lease>(*this, std::span(static_cast<std::byte*>(memory), bytes)));
}

Buffer Device::allocate(std::size_t bytes) {
  if (std::optional<Buffer> buffer = try_allocate(bytes)) return std::move(*buffer);
  fail("out of memory on the GPU: {} more is needed, and {} has {} free; see --device-memory and --experts",
       format_bytes(bytes), name_, format_bytes(free_bytes()));
}

void Device::release_dropped() {
  while (!dropped_.empty()) {
    const std::span<std::byte> memory = dropped_.back();
    dropped_.pop_back();
    allocated_ -= memory.size();
    check(cudaFreeAsync(memory.data(), stream()), "cudaFreeAsync");
  }
}

void Device::start_copy(const void* from, void* to, std::size_t bytes, cudaMemcpyKind kind,
                        cudaStream_t stream) const {
  if (bytes == 0) return;
  select();
  check(cudaMemcpyAsync(to, from, bytes, kind, stream), "cudaMemcpyAsync");
  count_bytes(bytes, kind);
}

void Device::start_copy(Tensor from, Tensor to, cudaMemcpyKind kind, cudaStream_t stream) const {
  assert(from.rows == to.rows && from.cols == to.cols);
  const std::size_t bytes = from.cols * sizeof(float);
  if (from.rows <= 1 || from.empty())
    return start_copy(from.row(0), to.row(0), from.rows * bytes, kind, stream);
  select();
  check(cudaMemcpy2DAsync(to.row(0), to.stride * sizeof(float), from.row(0), from.stride * sizeof(float),
                          bytes, from.rows, kind, stream),
        "cudaMemcpy2DAsync");
  count_bytes(from.rows * bytes, kind);
}

void Device::count_bytes(std::size_t bytes, cudaMemcpyKind kind) const {
  if (kind == cudaMemcpyHostToDevice) bytes_to_gpu_ += bytes;
  if (kind == cudaMemcpyDeviceToHost) bytes_to_host_ += bytes;
}

GpuCounters Device::counters() const {
  GpuCounters all = counts_;
  all.bytes_to_gpu = bytes_to_gpu_;
  all.bytes_to_host = bytes_to_host_;
  return all;
}

void Device::wait_aside() const { check(cudaStreamSynchronize(aside_.get()), "cudaStreamSynchronize"); }

void Device::read_on_side_stream(Address from, std::span<std::byte> to) const {
  start_copy(from.as<void>(), to.data(), to.size(), cudaMemcpyDeviceToHost, aside_.get());
  wait_aside();
}

void Device::read_on_side_stream(Tensor from, Tensor to) const {
  start_copy(from, to, cudaMemcpyDeviceToHost, aside_.get());
  wait_aside();
}

void Device::write_on_side_stream(std::span<const std::byte> from, Address to) const {
  start_copy(from.data(), to.as<void>(), from.size(), cudaMemcpyHostToDevice, aside_.get());
  wait_aside();
}

}  // namespace sluice::cuda
