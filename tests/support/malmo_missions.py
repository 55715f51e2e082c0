"""Small missions for tests."""

MOVES = "<DiscreteMovementCommands/>"
STATS = "<ObservationFromFullStats/>"
TURNS = f"<TurnBasedCommands>{MOVES}</TurnBasedCommands>"


def agent(name, handlers=MOVES, *, width=48, height=36, depth="false"):
    return f"""  <AgentSection>
    <Name>{name}</Name>
    <AgentStart/>
    <AgentHandlers>
      {handlers}
      <VideoProducer want_depth="{depth}">
        <Width>{width}</Width>
        <Height>{height}</Height>
      </VideoProducer>
    </AgentHandlers>
  </AgentSection>
"""


def mission(*agents, ticks=12, server="", generator="<FlatWorldGenerator/>"):
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<Mission xmlns="http://ProjectMalmo.microsoft.com">
  <About><Summary>A test</Summary></About>
  <ServerSection><ServerHandlers>
    {generator}<ServerQuitFromTimeUp timeLimitMs="{50 * ticks}"/>{server}
  </ServerHandlers></ServerSection>
{"".join(agents or (agent("Ann"), agent("Bob")))}</Mission>
"""


def save(folder, content):
    path = folder / "mission.xml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
