clouds:
  admin:
    region_name: RegionOne
    auth: &admin
      auth_url: http://127.0.0.1:5000/v3
      username: admin
      password: ${password}
      project_name: admin
      user_domain_id: default
      project_domain_id: default
  demo:
    region_name: RegionOne
    auth:
      <<: *admin
      username: demo
      project_name: demo
  neighbour:
    region_name: RegionOne
    auth:
      <<: *admin
      username: neighbour
      project_name: neighbour
  landlord:
    region_name: RegionOne
    auth:
      <<: *admin
      username: landlord
      project_name: landlord
