GAIN = 0.5


def rule(u, t, noise, out):
    out[0] = GAIN * (u[0] - t[0] + 0.1 * noise)


def distance(q, m, p):
    return q[0, 0] - 2 * m[0, 0] + p[0, 0]
