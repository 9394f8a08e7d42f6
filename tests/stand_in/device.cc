// A device that TensorFlow takes for a GPU. It computes with the CPU's kernels, and each transfer
// to or from it is counted and takes as long as on an H200. Loading this library registers it.
#include <dlfcn.h>
#include <link.h>
#include <malloc.h>

#include <atomic>
#include <chrono>

#include "tensorflow/core/common_runtime/local_device.h"
#include "tensorflow/core/framework/device_factory.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/public/session_options.h"

using namespace tensorflow;

// The tests read and set these.
extern "C" {
std::atomic<int64_t> stand_in_transfers, stand_in_bytes_in_use;
std::atomic<int64_t> stand_in_memory_limit{int64_t{16} << 30};
}

namespace
{

constexpr double TRANSFER_MICROSECONDS = 250, BYTES_PER_MICROSECOND = 5e3;

class Memory : public Allocator
{
  public:
    std::string Name() override
    {
        return "stand_in";
    }

    void *AllocateRaw(size_t alignment, size_t bytes) override
    {
        if (stand_in_bytes_in_use + static_cast<int64_t>(bytes) > stand_in_memory_limit)
            return nullptr;
        void *block = memalign(alignment, bytes);
        stand_in_bytes_in_use += static_cast<int64_t>(malloc_usable_size(block));
        return block;
    }

    void DeallocateRaw(void *block) override
    {
        stand_in_bytes_in_use -= static_cast<int64_t>(malloc_usable_size(block));
        free(block);
    }
};

void copy(const Tensor *source, Tensor *target)
{
    if (source->TotalBytes())
        memcpy(target->data(), source->data(), source->TotalBytes());
}

// Waits by spinning, since a sleep this short overshoots.
absl::Status transfer(const Tensor *source, Tensor *target)
{
    if (!source->TotalBytes())
        return absl::OkStatus();
    if (!target->IsInitialized()) // This is how CUDA's device says that its memory is full.
        return absl::InternalError("Dst tensor is not initialized.");
    double bytes = static_cast<double>(source->TotalBytes());
    std::chrono::duration<double, std::micro> cost(TRANSFER_MICROSECONDS +
                                                   bytes / BYTES_PER_MICROSECOND);
    auto end = std::chrono::steady_clock::now() + cost;
    copy(source, target);
    stand_in_transfers++;
    while (std::chrono::steady_clock::now() < end) {
    }
    return absl::OkStatus();
}

class Bus : public DeviceContext
{
  public:
    void CopyCPUTensorToDevice(const Tensor *source, Device *, Tensor *target, StatusCallback done,
                               bool) const override
    {
        done(transfer(source, target));
    }

    void CopyDeviceTensorToCPU(const Tensor *source, absl::string_view, Device *, Tensor *target,
                               StatusCallback done) override
    {
        done(transfer(source, target));
    }

    void CopyTensorInSameDevice(const Tensor *source, Device *, Tensor *target,
                                StatusCallback done) const override
    {
        copy(source, target);
        done(absl::OkStatus());
    }
};

// Whether the address lies in the function that picks XLA's back end for a device.
bool picks_back_end(const void *address)
{
    static const auto span = [] {
        void *library = dlopen("libtensorflow_cc.so.2", RTLD_NOW | RTLD_NOLOAD);
        auto *start = static_cast<char *>(
            dlsym(library, "_ZN10tensorflow25XlaPlatformInfoFromDeviceEPNS_10DeviceBaseE"));
        Dl_info info;
        void *symbol = nullptr;
        dladdr1(start, &info, &symbol, RTLD_DL_SYMENT);
        return std::pair(start, start + static_cast<ElfW(Sym) *>(symbol)->st_size);
    }();
    return span.first <= address && address < span.second;
}

class StandIn : public LocalDevice
{
  public:
    StandIn(const SessionOptions &options, const std::string &name)
        : LocalDevice(options, BuildDeviceAttributes(name, DEVICE_GPU, Bytes(stand_in_memory_limit),
                                                     DeviceLocality()))
    {
        info.default_context = new Bus;
        set_tensorflow_accelerator_device_info(&info);
    }

    ~StandIn() override
    {
        info.default_context->Unref();
    }

    // XLA is told that this is a CPU, so that it compiles for one.
    const std::string &device_type() const override
    {
        static const std::string cpu = DEVICE_CPU;
        return picks_back_end(__builtin_return_address(0)) ? cpu : Device::device_type();
    }

    Allocator *GetAllocator(AllocatorAttributes attributes) override
    {
        static auto *memory = new Memory;
        return attributes.on_host() ? cpu_allocator() : memory;
    }

    absl::Status TryGetDeviceContext(DeviceContext **context) override
    {
        info.default_context->Ref();
        *context = info.default_context;
        return absl::OkStatus();
    }

    absl::Status MakeTensorFromProto(const TensorProto &proto, const AllocatorAttributes attributes,
                                     Tensor *tensor) override
    {
        return tensor->FromProto(GetAllocator(attributes), proto)
                   ? absl::OkStatus()
                   : absl::InvalidArgumentError("cannot parse a tensor");
    }

    void CopyTensorInSameDevice(const Tensor *source, Tensor *target, const DeviceContext *,
                                StatusCallback done) override
    {
        info.default_context->CopyTensorInSameDevice(source, this, target, done);
    }

    absl::Status Sync() override
    {
        return absl::OkStatus();
    }

  private:
    AcceleratorDeviceInfo info;
};

class Factory : public DeviceFactory
{
  public:
    absl::Status ListPhysicalDevices(std::vector<std::string> *names) override
    {
        const char *visible = getenv("CUDA_VISIBLE_DEVICES");
        if (!visible || *visible == '0')
            names->emplace_back("/physical_device:GPU:0");
        return absl::OkStatus();
    }

    absl::Status CreateDevices(const SessionOptions &options, const std::string &prefix,
                               std::vector<std::unique_ptr<Device>> *devices) override
    {
        const auto &counts = options.config.device_count();
        if (!counts.contains(DEVICE_GPU) || counts.at(DEVICE_GPU))
            devices->push_back(std::make_unique<StandIn>(options, prefix + "/device:GPU:0"));
        return absl::OkStatus();
    }
};

OpKernel *create_cpu_kernel(OpKernelConstruction *node)
{
    std::shared_ptr<const NodeProperties> properties;
    OpKernel *kernel = nullptr;
    node->SetStatus(
        NodeProperties::CreateFromNodeDef(node->def(), OpRegistry::Global(), &properties));
    if (node->status().ok())
        node->SetStatus(CreateOpKernel(DEVICE_CPU, node->device(), node->device()->GetAllocator({}),
                                       node->function_library(), node->resource_manager(),
                                       properties, node->graph_def_version(), &kernel));
    if (kernel) { // Which of its tensors are in the host's memory is as the GPU's KernelDef says.
        auto inputs = node->input_memory_types(), outputs = node->output_memory_types();
        const_cast<MemoryTypeVector &>(kernel->input_memory_types()) = {inputs.begin(),
                                                                        inputs.end()};
        const_cast<MemoryTypeVector &>(kernel->output_memory_types()) = {outputs.begin(),
                                                                         outputs.end()};
    }
    return kernel;
}

// As a plugin, like Apple's GPU. TensorFlow would otherwise copy within it through CUDA.
[[gnu::constructor]] void register_device()
{
    DeviceFactory::Register(DEVICE_GPU, std::make_unique<Factory>(), 210, true);
}

} // namespace

// Takes a serialized KernelDef for the GPU, of an op that has a kernel for the CPU.
extern "C" void stand_in_add_kernel(const char *message, int size)
{
    auto *definition = new KernelDef;
    if (definition->ParseFromArray(message, size))
        kernel_factory::OpKernelRegistrar(definition, "StandIn", create_cpu_kernel);
}
