def grouped_one_by_one(indices, groups, size):
    waiting, batches = {}, []
    for index in indices:
        waiting.setdefault(groups[index], []).append(index)
        if len(waiting[groups[index]]) == size:
            batches.append(waiting.pop(groups[index]))
            waiting[groups[index]] = []
    for group, batch in sorted(waiting.items(), key=lambda item: -len(item[1])):
        batches.append((batch + [i for i in indices if groups[i] == group] * size)[:size])
    return batches[: len(indices) // size]
