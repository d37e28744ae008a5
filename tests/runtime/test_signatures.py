"""Our table of op signatures against TensorFlow's registry, and against our kernels."""

import inspect

import numpy as np
import pytest

from fl_client.runtime.kernels import KERNELS, pretrained
from fl_client.runtime.readers.attributes import registered_signature
from fl_client.runtime.readers.signatures import entries, signature_of

FCP_OPS = {
    *("AppendSlices", "CRC32", "CreateTaskEligibilityInfo", "DeleteDir", "DeleteFile", "DictionaryLookup"),
    *("DictionaryReverseLookup", "DictionarySize", "ExampleSelectorFuser", "ExternalDataset"),
    *("MakeSlicesSelectorExampleSelector", "MergeAppendedSlices", "TensorName"),
}
TENSORFLOW_OPS = sorted(set(entries()) - FCP_OPS - pretrained.OPS)


class _Asked(dict):
    """Notes which attributes a kernel's condition looks at."""

    def get(self, name, default=None):
        return self.setdefault(name, default)


def attributes_read_by(kernel):
    asked = _Asked()
    if kernel.when:
        kernel.when(asked)
    return kernel.attribute_names | set(asked)


def test_every_kernel_has_a_signature():
    ops = {name for kernel in KERNELS.values() for name in kernel.names if not name.startswith("_")}
    assert ops - set(entries()) == set()


def test_every_kernel_declares_its_keywords():
    def undeclared(kernel):
        parameters = inspect.signature(kernel.function).parameters.values()
        keywords = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
        supplied = {"out": kernel.accepts_out, "run": kernel.needs_context, "limits": kernel.needs_limits}
        return {name for name in keywords if not supplied.get(name, name in kernel.attribute_names)}

    functions = [kernel for kernel in KERNELS.values() if not isinstance(kernel.function, np.ufunc)]
    assert {kernel.name: undeclared(kernel) for kernel in functions if undeclared(kernel)} == {}


@pytest.mark.needs("tensorflow")
def test_outputs_are_tensorflows():
    ours = {op: signature_of(op).outputs for op in TENSORFLOW_OPS}
    assert ours == {op: registered_signature(op).outputs for op in TENSORFLOW_OPS}


@pytest.mark.needs("tensorflow")
def test_kinds_and_defaults_are_tensorflows():
    ours = {(op, name): spec for op in TENSORFLOW_OPS for name, spec in signature_of(op).attributes.items()}
    assert ours == {(op, name): registered_signature(op).attributes.get(name) for op, name in ours}


@pytest.mark.needs("tensorflow")
def test_no_attribute_that_a_kernel_reads_is_left_out():
    left_out = {
        (op, name)
        for kernel in KERNELS.values()
        for op in set(kernel.names) & set(TENSORFLOW_OPS)
        for name in attributes_read_by(kernel) & set(registered_signature(op).attributes)
        if name not in signature_of(op).attributes
    }
    assert left_out == set()
