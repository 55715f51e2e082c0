<?xml version="1.0" encoding="UTF-8"?>
<!-- The mock server supplies the room and the rewards, so they are not described here. -->
<Mission xmlns="http://ProjectMalmo.microsoft.com">
  <About>
    <Summary>Reach the gold and keep out of the lava</Summary>
  </About>
  <ServerSection>
    <ServerHandlers>
      <FlatWorldGenerator/>
      <ServerQuitFromTimeUp timeLimitMs="2000"/>
    </ServerHandlers>
  </ServerSection>
  <AgentSection mode="Survival">
    <Name>Agent0</Name>
    <AgentStart/>
    <AgentHandlers>
      <DiscreteMovementCommands>
        <ModifierList type="allow-list">
          <command>move</command>
          <command>turn</command>
        </ModifierList>
      </DiscreteMovementCommands>
      <ObservationFromFullStats/>
      <VideoProducer want_depth="false">
        <Width>64</Width>
        <Height>48</Height>
      </VideoProducer>
    </AgentHandlers>
  </AgentSection>
  <AgentSection mode="Survival">
    <Name>Agent1</Name>
    <AgentStart/>
    <AgentHandlers>
      <DiscreteMovementCommands>
        <ModifierList type="allow-list">
          <command>move</command>
          <command>turn</command>
        </ModifierList>
      </DiscreteMovementCommands>
      <ObservationFromFullStats/>
      <VideoProducer want_depth="false">
        <Width>64</Width>
        <Height>48</Height>
      </VideoProducer>
    </AgentHandlers>
  </AgentSection>
</Mission>
