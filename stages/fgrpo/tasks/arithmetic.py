"""A stand-in for eval() that knows literals and arithmetic, and no name, call or attribute."""

import ast
from typing import Any

from simpleeval import EvalWithCompoundTypes

_NODES = (
    *(ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict),
    *(ast.UnaryOp, ast.BinOp, ast.Compare),
)


def evaluate(source: str, *_: object) -> Any:
    evaluator = EvalWithCompoundTypes()
    evaluator.nodes = {node: evaluator.nodes[node] for node in _NODES}
    return evaluator.eval(source, ast.parse(source.lstrip(" \t"), mode="eval").body)
