"""Factories of ale-py's and EnvPool's vector envs."""


def pong(num_envs, **options):
    from ale_py.vector_env import AtariVectorEnv

    return AtariVectorEnv("pong", num_envs, **{"max_num_frames_per_episode": 40, **options})


def pool(num_envs, task="CartPole-v1", **options):
    import envpool

    return envpool.make_gymnasium(task, num_envs=num_envs, **options)
