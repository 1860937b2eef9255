"""The built-in RL problems. Importing them imports MuJoCo, Gymnasium and Numba."""

from nbsrc.problems import meta_world, point_navigation, robots

RL_PROBLEMS = {
    problem.name: problem
    for problem in (*point_navigation.POINTS, *robots.ROBOTS.values(), *meta_world.META_WORLD)
}

# Gao & Sener's eight environments, with the rates that their search chose.
TABLE_1 = robots.TABLE_1 | meta_world.TABLE_1
