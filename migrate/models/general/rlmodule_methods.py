"""Adds the RLModule methods, which convert at the boundary and call the legacy ones."""

from __future__ import annotations

import libcst as cst

from migrate.models.general.class_pass import ClassPass

HEADING = "# RLlib calls the methods below, which run the ones above."
_SETUP = "def setup(self):\n    self.run_init()"
_STATE = "def get_initial_state(self):\n    return self.state_as_dict(self.initial_state_list())"
_FORWARD = "def _forward(self, batch, **kwargs):\n    return self.run_forward(batch)"
_VALUES = (
    "def compute_values(self, batch, embeddings=None):\n"
    "    return self.run_value_function(batch, embeddings)"
)
_FLAT_OBS = 'restores_observations = False  # nn.Module was the first base, so "obs" is flat.'


class AddRLModuleMethods(ClassPass):
    def leave_ClassDef(
        self, original_node: cst.ClassDef, updated_node: cst.ClassDef
    ) -> cst.ClassDef:
        plan = self.plan_of(original_node)
        if plan is None:
            return updated_node
        wanted = {
            _SETUP: plan.adds_rlmodule_methods,
            _STATE: plan.adds_state_method,
            _FORWARD: plan.adds_rlmodule_methods,
            _VALUES: plan.adds_rlmodule_methods,
            _FLAT_OBS: not plan.restores_observations,
        }
        blank = cst.EmptyLine(indent=False)
        added = [
            cst.parse_statement(code).with_changes(leading_lines=[blank])
            for code, needed in wanted.items()
            if needed
        ]
        if not added:
            return updated_node
        block = updated_node.body
        if isinstance(block, cst.SimpleStatementSuite):
            line = cst.SimpleStatementLine(
                block.body, trailing_whitespace=block.trailing_whitespace
            )
            block = cst.IndentedBlock([line])
        assert isinstance(block, cst.IndentedBlock)
        heading = [cst.EmptyLine(comment=cst.Comment(HEADING)), blank]
        added[0] = added[0].with_changes(
            leading_lines=[*block.footer, blank, *(heading if plan.adds_rlmodule_methods else [])]
        )
        return updated_node.with_changes(
            body=block.with_changes(body=[*block.body, *added], footer=[])
        )
