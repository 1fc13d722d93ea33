"""The private names of libraries that the source uses, for want of public ones. A rename must show here."""

import ast
import inspect
import os
from pkgutil import resolve_name

import lightning
import pytest
import torch

from tests.support import ROOT

LOOPS, ZERO = "lightning.pytorch.loops", "deepspeed.runtime.zero"
# The last part of each is what the source writes.
FUNCTIONS = [
    "torch._dynamo",
    "torch._foreach_copy_",
    "torch._foreach_mul_",
    "torch._foreach_sub_",
    "torch.multiprocessing._prctl_pr_set_pdeathsig",
    "torch.utils.data.dataloader:_MultiProcessingDataLoaderIter._shutdown_workers",
    "torch:ops.mkldnn._is_mkldnn_bf16_supported",
    "torch:ops.mkldnn._linear_pointwise",
    "torch:ops.mkldnn._reorder_linear_weight",
    f"{LOOPS}.training_epoch_loop:_TrainingEpochLoop._broadcast_sigterm_tensor",
    f"{ZERO}.stage_1_and_2:DeepSpeedZeroOptimizer._lazy_init_hp_params_optimizer_state",
]
# Names that a library must itself read or write, or else our use of them would do nothing.
MENTIONS = {
    "__compatible_ops__": "deepspeed.comm.torch:build_shm_op",
    "_broadcast_sigterm_tensor": f"{LOOPS}.training_epoch_loop:_TrainingEpochLoop.advance",
    "_signal_connector": "lightning:Trainer.__init__",
    "register_signal_handlers": "lightning:Trainer._run",
    "fp32_partitioned_groups_flat": f"{ZERO}.stage3:DeepSpeedZeroOptimizer_Stage3.__init__",
    "single_partition_of_fp32_groups": f"{ZERO}.stage_1_and_2:DeepSpeedZeroOptimizer.__init__",
    "grad_scale": "torch.optim:Adam.step",
    "found_inf": "torch.optim:Adam.step",
    "capture_dynamic_output_shape_ops": "torch._dynamo.config",
    "unsafe_marked_cacheable_functions": "torch._inductor.config",
    "fallback_random": "torch._inductor.config",
    "_enter_autocast": "torch.amp.autocast_mode",
    "_exit_autocast": "torch.amp.autocast_mode",
}
PYTHONS_OWN = {"_asdict", "_make", "_replace", "_exit"}


@pytest.fixture(autouse=True)
def deepspeed_on_the_cpu():
    os.environ.setdefault("DS_ACCELERATOR", "cpu")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_private_function_exists(name):
    if "mkldnn" in name and not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN, so the source does not call it")
    assert resolve_name(name) is not None


@pytest.mark.parametrize(("name", "home"), MENTIONS.items())
def test_a_library_still_uses_a_name_that_we_rely_on(name, home):
    assert name in inspect.getsource(resolve_name(home))


def test_the_trainer_keeps_its_loop_where_we_reach_for_it():
    loop = lightning.Trainer(accelerator="cpu", barebones=True).fit_loop.epoch_loop
    assert isinstance(loop, resolve_name(f"{LOOPS}.training_epoch_loop:_TrainingEpochLoop"))


def test_the_source_uses_no_private_name_that_is_not_listed():
    used = {
        node.attr
        for file in ROOT.glob("trainer/**/*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and ast.unparse(node.value) != "self"
    }
    listed = {name.rpartition(".")[2] for name in FUNCTIONS} | MENTIONS.keys()
    assert "_shutdown_workers" in used
    assert {name for name in used - listed - PYTHONS_OWN if not name.endswith("__")} == set()
