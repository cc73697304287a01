import sys

from warmstart_agent.commands import AGENT_COMMANDS, dispatch

sys.exit(dispatch(AGENT_COMMANDS, sys.argv[1:]))
