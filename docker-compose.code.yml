# docker compose -f docker-compose.yml -f docker-compose.code.yml up
# Lets the reward service run programs. Docker's default profiles forbid the user namespaces and mounts that bubblewrap
# needs, so this lifts them for that one container. docs/code.md says what that costs.
services:
  reward:
    environment:
      HINTRL_SANDBOX: bubblewrap
    security_opt: [seccomp=unconfined, apparmor=unconfined, no-new-privileges=true]
    cap_drop: [ALL]
