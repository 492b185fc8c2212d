"""Compiles SPIR-V for an AMD chip with Mesa's driver, RADV, which needs no such chip to do so.

wgpu cannot open the driver's null device, so this calls Vulkan itself.
"""

import os
from typing import NamedTuple

import cffi

_ffi = cffi.FFI()
# Vulkan's structures, without the fields after the last one in use. `rest` holds those as zeros.
_ffi.cdef("""
    typedef uint32_t u32;
    typedef struct { u32 type; void *next; char *name; u32 version; char *engine;
                     u32 engine_version, api; } Application;
    typedef struct { u32 type; void *next; u32 flags; Application *application;
                     void *rest[4]; } Instance;
    typedef struct { u32 type; void *next; u32 flags, family, count; float *priorities; } Queue;
    typedef struct { u32 type; void *next; u32 on[55]; } Features;
    typedef struct { u32 type; void *next; u32 flags, queue_count; Queue *queues; u32 layer_count;
                     char **layers; u32 extension_count; char **extensions; void *rest; } Device;
    typedef struct { u32 type; void *next; u32 flags; size_t size; char *code; } Module;
    typedef struct { u32 number, kind, count, stages; void *rest; } Binding;
    typedef struct { u32 type; void *next; u32 flags, count; void *items; void *rest[2]; } Layout;
    typedef struct { u32 type; void *next; u32 flags, stage; void *module; char *entry;
                     void *rest; } Stage;
    typedef struct { u32 type; void *next; u32 flags; Stage stage; void *layout;
                     void *rest[2]; } Pipeline;
    typedef struct { u32 type; void *next; void *pipeline; u32 rest; } Executable;
    typedef struct { u32 type; void *next; char name[256], description[256]; u32 format;
                     uint64_t value; } Statistic;
    void *vk_icdGetInstanceProcAddr(void *instance, const char *name);
""")
NULL = _ffi.NULL

_TYPES = {
    "Application": 0,
    "Instance": 1,
    "Queue": 2,
    "Device": 3,
    "Module": 16,
    "Stage": 18,
    "Pipeline": 29,
    "Executable": 1_000_269_003,
    "Statistic": 1_000_269_004,
}
_PIPELINE_LAYOUT, _SET_LAYOUT = 30, 32
_CORE_FEATURES, _ROBUSTNESS_FEATURES = 1_000_059_000, 1_000_286_000
_EXTENSIONS = (b"VK_KHR_pipeline_executable_properties", b"VK_EXT_robustness2")
_VULKAN_1_3 = 1 << 22 | 3 << 12
_UNIFORM_BUFFER, _STORAGE_BUFFER = 6, 7
_COMPUTE, _CAPTURE_STATISTICS = 0x20, 0x40


class Code(NamedTuple):
    """What the driver says of a shader's machine code."""

    registers: int
    """Vector registers of one thread."""
    spills: int
    """Registers, vector and scalar, whose values had to be put elsewhere."""
    scratch: int
    """Bytes of memory for spills, and for arrays that are not in registers."""
    waves: int
    """The occupancy: how many waves one SIMD holds at a time."""


def _new(name, **fields):
    return _ffi.new(f"{name} *", {"type": _TYPES.get(name), **fields})


class Compiler:
    """A null device for `chip`, with the bounds checks that wgpu asks for."""

    def __init__(self, library, chip):
        os.environ["RADV_FORCE_FAMILY"] = chip
        self._driver, self._instance = _ffi.dlopen(str(library)), NULL
        application = _new("Application", api=_VULKAN_1_3)
        instance = _new("Instance", application=application)
        self._instance = self._made("vkCreateInstance", instance, NULL)
        physical = self._made("vkEnumeratePhysicalDevices", self._instance, _ffi.new("u32 *", 1))

        priority = _ffi.new("float *", 1.0)
        queue = _new("Queue", count=1, priorities=priority)
        robustness = _new("Features", type=_ROBUSTNESS_FEATURES, on=[1])
        features = _new("Features", type=_CORE_FEATURES, next=robustness, on=[1])
        names = [_ffi.new("char[]", name) for name in _EXTENSIONS]
        extensions = _ffi.new("char *[]", names)
        device = _new("Device", next=features, queue_count=1, queues=queue)
        device.extension_count, device.extensions = len(names), extensions
        self._device = self._made("vkCreateDevice", physical, device, NULL)

    def compile(self, spirv, arrays):
        """The code of a shader that binds its uniforms, and then so many `arrays`."""
        kinds = [_UNIFORM_BUFFER] + [_STORAGE_BUFFER] * arrays
        bindings = _ffi.new("Binding[]", [(n, kind, 1, _COMPUTE) for n, kind in enumerate(kinds)])
        listed = _new("Layout", type=_SET_LAYOUT, count=len(kinds), items=bindings)
        sets = _ffi.new("void *[]", [self._create("DescriptorSetLayout", listed)])
        listed = _new("Layout", type=_PIPELINE_LAYOUT, count=1, items=sets)
        layout = self._create("PipelineLayout", listed)

        code, entry = _ffi.new("char[]", spirv), _ffi.new("char[]", b"main")
        module = self._create("ShaderModule", _new("Module", size=len(spirv), code=code))
        stage = _new("Stage", stage=_COMPUTE, module=module, entry=entry)
        wanted = _new("Pipeline", flags=_CAPTURE_STATISTICS, stage=stage[0], layout=layout)
        one = _ffi.cast("void *", 1)
        pipeline = self._made("vkCreateComputePipelines", self._device, NULL, one, wanted, NULL)

        found = _ffi.new("Statistic[]", [{"type": _TYPES["Statistic"]}] * 64)
        count, executable = _ffi.new("u32 *", len(found)), _new("Executable", pipeline=pipeline)
        self._call("vkGetPipelineExecutableStatisticsKHR", self._device, executable, count, found)
        said = {_ffi.string(each.name).decode(): each.value for each in found[0 : count[0]]}
        spills = said["Spilled VGPRs"] + said["Spilled SGPRs"]
        return Code(said["VGPRs"], spills, said["Scratch size"], said["Subgroups per SIMD"])

    def _create(self, kind, description):
        return self._made(f"vkCreate{kind}", self._device, description, NULL)

    def _made(self, name, *arguments):
        """The handle that the function writes to one more argument."""
        handle = _ffi.new("void **")
        self._call(name, *arguments, handle)
        return handle[0]

    def _call(self, name, *arguments):
        address = self._driver.vk_icdGetInstanceProcAddr(self._instance, name.encode())
        signature = f"int (*)({', '.join(['void *'] * len(arguments))})"
        if not address or (status := _ffi.cast(signature, address)(*arguments)):
            raise RuntimeError(f"{name} gave {status}" if address else f"RADV has no {name}")
