"""The dashboard's environment variables."""

from hintrl_services.common.settings import ServiceSettings


class DashboardSettings(ServiceSettings):
    database_url: str | None = None
    """The audit to show, if no `--db` is given. With neither, it is every run in the folder `runs`."""
