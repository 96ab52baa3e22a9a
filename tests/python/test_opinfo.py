import re
import subprocess
import sys
from pathlib import Path


def test_a_seeded_share_of_pytorch_s_samples():
    command = [sys.executable, Path(__file__).with_name("opinfo.py"), "--share=0.25", "--samples=1"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    share, count = re.search(r"([\d.]+)% of (\d+) samples", result.stdout).groups()
    assert int(count) > 100 and float(share) > 90, result.stdout
