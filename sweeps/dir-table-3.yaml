# The DIR paper's Table 3: mini-DomainNet. It chooses λ on source validation, from values it does not list.
data: shards/mini-domainnet
protocol: dir-paper
methods: [erm, groupdro, mixup, mldg, coral, mmd, mtl, sagnet, dir]
seeds: [0, 1, 2, 3, 4]
search: {method.lambda_reg: [0.1, 1, 10]}
