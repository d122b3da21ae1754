"""A grader from a Python function."""

from hintrl_client.functions import RewardCall
from hintrl_client.grading import FunctionGrader


def function_grader(function):
    return FunctionGrader(RewardCall(function, function.__qualname__))
