"""Torch's part in an update of a plugin's units, for which the kernels call back."""

import ctypes
from collections.abc import Collection

import torch
from torch import Generator, Tensor

from rbmlab.backends.cpu import records
from rbmlab.backends.cpu.workspace import Workspace


class Answers:
    """It draws the units that have no kernel, and takes the `unconverted` blocks from the data."""

    def __init__(self, space: Workspace) -> None:
        self.space, self.generator = space, Generator()
        self.unconverted: Collection[str] = ()
        self.error: BaseException | None = None
        self.question = torch.zeros(5, dtype=torch.int64)
        self.function = ctypes.CFUNCTYPE(ctypes.c_int)(self._answer)
        address = ctypes.cast(self.function, ctypes.c_void_p).value
        space.table.set(answer=address, question=self.question)

    def _answer(self) -> int:
        question, first, count, shift, key = self.question.tolist()
        try:
            if count and self.error is None:
                self.generator.manual_seed(key % 2**32)
                self._work(question, slice(first, first + count), shift)
        except BaseException as error:  # which cannot pass through the kernels
            self.error = error
        return 0

    def _work(self, question: int, rows: slice, shift: int) -> None:
        space, rbm = self.space, self.space.rbm
        visible, hidden = space.visible, space.hidden

        def fields_of(fields: Tensor, columns: slice) -> Tensor:
            return fields[rows.start - shift : rows.stop - shift, columns].contiguous()

        if question == records.FROM_DATA:
            for name in self.unconverted:
                values = visible.states[rows, space.slices[name]]
                values.copy_(rbm.blocks[name].units.from_data(values.contiguous()))
        elif question == records.DRAW_VISIBLE:
            for name in space.asked_blocks:
                units, columns = rbm.blocks[name].units, space.slices[name]
                drawn = units.sample(fields_of(visible.fields, columns), self.generator)
                visible.states[rows, columns] = drawn
        elif hidden.kinds == {records.PLUGIN}:
            columns = slice(hidden.size)
            field = fields_of(hidden.fields, columns)
            if question == records.HIDDEN_MEANS:
                hidden.means[rows, columns] = rbm.hidden.mean(field)
            else:
                hidden.states[rows, columns] = rbm.hidden.sample(field, self.generator)

    def raise_any_error(self) -> None:
        error, self.error = self.error, None
        if error is not None:
            raise error
