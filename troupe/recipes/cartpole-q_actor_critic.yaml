# CartPole with an actor-critic whose critic learns Q.
env: {id: CartPole-v1}
algorithm: {name: q_actor_critic}
stop: {return: 475, steps: 5e6}
