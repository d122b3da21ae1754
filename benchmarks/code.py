"""Grades MBPP's and HumanEval's own solutions with the reward service over HTTP, and lists those that do not pass.

Each round has a new service, so the cache is cold and the time includes starting the sandboxes.
"""

import os
import sys
import time
from pathlib import Path
from statistics import median

from common import machine, public_data, service

from hintrl_client import RewardClient

ROUNDS = 3
