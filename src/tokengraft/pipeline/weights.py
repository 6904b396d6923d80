def untrained_for(r, h):
    return ()


def check_model(*a):
    pass


def carry_into_model(*a):
    pass
