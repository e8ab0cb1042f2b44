# CartPole by BOXES, with Michie and Chambers' kind of grid: seconds.
env: {id: CartPole-v1}
algorithm:
  name: menace
  # The cart's position and speed, and the pole's angle and speed
  edges: [[-0.8, 0.8], [-0.5, 0.5], [-0.105, -0.017, 0, 0.017, 0.105], [-0.87, 0.87]]
stop: {return: 475, steps: 5e6}
