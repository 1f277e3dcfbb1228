"""Every benchmark of speed and memory, each in a process of its own. Run it on a quiet machine.

python -m benchmarks
"""

import subprocess
import sys

NAMES = "speed glm million scaling startup memory reading event_features ticks serving"

for name in NAMES.split():
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
