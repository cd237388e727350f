"""Lavapipe, Mesa's software Vulkan driver, as it is or posing as a GPU through the layer in tests/vulkan/layer."""

import platform
import tempfile
from pathlib import Path

import pytest

LAVAPIPE = Path(f"/usr/share/vulkan/icd.d/lvp_icd.{platform.machine()}.json")


def only_driver(manifest):
    """Variables that hide every other driver, under the loader's old name and its new one."""
    return {"VK_ICD_FILENAMES": str(manifest), "VK_DRIVER_FILES": str(manifest)}


def lavapipe():
    """Variables that show Caravan one software device."""
    if not LAVAPIPE.exists():
        pytest.skip("lavapipe is not installed")
    # The width that the shaders in Mesa's cache were compiled for.
    return only_driver(LAVAPIPE) | {"LP_NATIVE_VECTOR_WIDTH": "256"}


class PosedGpu:
    """Give `env` to Caravan. The device is named "Posed GPU".

    kind: "discrete" (the host cannot map its memory), "integrated", or "" to stay a software device
    memory: its bytes; allocations past them are refused
    driver: its version number
    fault: strikes from the `first`th call of its kind in each process
        "no_device"  vkCreateDevice fails
        "no_memory"  vkAllocateMemory is refused
        "lost"       a submission loses its device
        "hang"       a submission never ends: a wait with a limit returns VK_TIMEOUT at once, and any other blocks
        "crash"      a submission kills the process
        "wrong"      dispatches are dropped
    switched: calls count towards the fault only between `switch(True)` and `switch(False)`
    """

    def __init__(self, caravan, folder, kind="discrete", memory=2 << 30, driver=1, fault="", first=1, switched=False):
        layers = Path(caravan.binary).parent / "tests" / "layer"
        assert (layers / "libvulkan_test_layer.so").exists(), "build the target vulkan_test_layer"
        folder = Path(tempfile.mkdtemp(dir=folder))
        self.log, self.trigger = folder / "calls.log", folder / "trigger"
        self.log.touch()
        settings = {"KIND": kind, "MEMORY": memory, "DRIVER": driver, "FAULT": fault, "FROM": first, "LOG": self.log}
        settings["WHILE"] = self.trigger if switched else ""
        self.env = lavapipe() | {"VK_LAYER_PATH": str(layers), "VK_INSTANCE_LAYERS": "VK_LAYER_CARAVAN_test"}
        self.env |= {f"CARAVAN_LAYER_{name}": str(value) for name, value in settings.items()}

    def switch(self, on):
        if on:
            self.trigger.touch()
        else:
            self.trigger.unlink()

    def calls(self, name):
        """A number for each call so far: bytes for "allocate" (the device's own memory), "allocate_host" and
        "pipeline_cache" (what it started from), and 1 for "instance", "device" and "submit"."""
        return [int(amount) for call, amount in map(str.split, self.log.read_text().splitlines()) if call == name]
