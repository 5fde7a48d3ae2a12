"""MLflow's own server, in which a workload opens on its runs: `mlflow server --app-name chiptrial`.

Whatever an experiment's kind, MLflow shows a new visitor its pages for tracing. Only a preference
in the browser changes that, so the front page sets it, unless the visitor has chosen.
"""

from pathlib import Path
from typing import Any

GROUP, NAME = "mlflow.app", "chiptrial"
_PREFERENCES = """<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
// Its assistant would open too, and push a run's description off the screen.
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
</script>"""


def create_app() -> Any:
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import app

    if (index := Path(pages.static_folder, "index.html")).is_file():
        front_page = index.read_text(encoding="utf-8").replace("</head>", f"{_PREFERENCES}</head>")
        pages.view_functions["serve"] = lambda: front_page
    return app
