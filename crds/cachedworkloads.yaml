apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cachedworkloads.warmstart.dev
spec:
  group: warmstart.dev
  scope: Namespaced
  names:
    kind: CachedWorkload
    plural: cachedworkloads
    singular: cachedworkload
    shortNames: [cw]
    categories: [warmstart]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Model, type: string, jsonPath: .status.model}
        - {name: Prewarm, type: string, jsonPath: '.status.conditions[?(@.type=="Prewarmed")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Cache, type: string, jsonPath: .status.lastStart.outcome}
        - {name: Start, type: number, jsonPath: .status.lastStart.seconds}
        - {name: Saved, type: number, jsonPath: .status.lastStart.savedSeconds}
      schema:
        openAPIV3Schema:
          type: object
          description: How the cache serves a labelled workload. The operator makes it, and it goes with the workload.
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              description: Which workload this is about.
              required: [targetRef]
              properties:
                targetRef:
                  type: object
                  description: The workload, in the same namespace.
                  required: [apiVersion, kind, name]
                  properties:
                    apiVersion: {type: string, description: Its API group and version.}
                    kind: {type: string, description: Its kind.}
                    name: {type: string, description: Its name.}
            status:
              type: object
              description: What the operator last saw.
              properties:
                model:
                  type: string
                  description: The model that its command seems to name.
                observedGeneration:
                  type: integer
                  format: int64
                  description: The generation that this status describes.
                lastStart:
                  type: object
                  description: The latest start of a serving pod.
                  properties:
                    pod: {type: string, description: The pod's name.}
                    image: {type: string, description: The image that ran vLLM.}
                    time: {type: string, format: date-time, description: When it was ready.}
                    outcome: {type: string, description: 'hit, partial, miss or bypass.'}
                    reason: {type: string, description: A fixed word for the cause.}
                    message: {type: string, description: 'The cause, as in the pod''s log.'}
                    seconds: {type: number, description: From the pod's creation until vLLM was ready.}
                    savedSeconds: {type: number, description: Against the entry's own cold start.}
                    phases:
                      type: object
                      description: The seconds of each phase. They add up to the whole.
                      additionalProperties: {type: number}
                    changes:
                      type: array
                      description: The inputs of the launch key that its rollout changed.
                      items: {type: string}
                previousStart:
                  type: object
                  description: The last start before the rollout that brought lastStart.
                  properties:
                    pod: {type: string, description: The pod's name.}
                    image: {type: string, description: The image that ran vLLM.}
                    time: {type: string, format: date-time, description: When it was ready.}
                    outcome: {type: string, description: 'hit, partial, miss or bypass.'}
                    reason: {type: string, description: A fixed word for the cause.}
                    message: {type: string, description: 'The cause, as in the pod''s log.'}
                    seconds: {type: number, description: From the pod's creation until vLLM was ready.}
                    savedSeconds: {type: number, description: Against the entry's own cold start.}
                    phases:
                      type: object
                      description: The seconds of each phase. They add up to the whole.
                      additionalProperties: {type: number}
                    changes:
                      type: array
                      description: The inputs of the launch key that its rollout changed.
                      items: {type: string}
                memo:
                  type: string
                  description: The operator's own notes. Their form is private.
                pools:
                  type: array
                  description: Each pool's prewarm, for the current spec.
                  items:
                    type: object
                    properties:
                      name: {type: string, description: The pool's name.}
                      job: {type: string, description: The name of its Job.}
                      state: {type: string, description: 'Running, Blocked, Warm, Cold or Failed.'}
                      reason: {type: string, description: A fixed word for the cause.}
                      message: {type: string, description: The cause and what to do.}
                conditions:
                  type: array
                  description: Only Prewarmed.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string, description: Which condition this is.}
                      status: {type: string, description: True or False.}
                      reason: {type: string, description: A fixed word for the cause.}
                      message: {type: string, description: The cause and what to do.}
                      observedGeneration: {type: integer, format: int64, description: The generation that it describes.}
                      lastTransitionTime: {type: string, format: date-time, description: When its status last changed.}
