# Texts and values are model-written and model-labelled.
- id: call-01
  tools: [search_products, refund_order]
  text: |
    My old pair cost $120 and fell apart within a year, so I'm not spending that much again. Search the
    shop for "headphones", with the best rated first. Only show what is in stock, because I need them
    for a train journey, and nothing above $79.99. The brand has to be Larkwave.
  call: search_products
  expected: {query: headphones, brand: Larkwave, max_price: 79.99, in_stock_only: true, sort_by: rating}
- id: call-02
  tools: [find_recipes, search_products, convert_units]
  text: |
    We are moving into the new flat next week and have just noticed that there is no way to boil water
    there. I have a voucher for 10.00, but ignore that: my limit on the listed price is 34.50. Could
    you look up "kettle" in the catalogue for me? Any make will do.
  call: search_products
  expected: {query: kettle, max_price: 34.50}
- id: call-03
  tools: [create_issue, search_products]
  text: |
    A customer at the counter wants to know what has come out lately from Ironbark. She already owns a
    Redwing one and didn't get on with it, so stick to Ironbark. Sort by newest, please. The search
    term is "drill". She says that money is no object, so don't set a price limit.
  call: search_products
  expected: {query: drill, brand: Ironbark, sort_by: newest}
- id: call-04
  tools: [create_event, create_issue]
  text: |
    Invite ada@example.com and luis@example.com to a 45-minute meeting that starts at 14:30 on
    5 November 2025, and put it in my calendar as "Roadmap review". We had first talked about
    3 November 2025, but Ada is travelling that day. There is no need to invite kim@example.com, who
    will read the notes afterwards.
  call: create_event
  expected:
    title: Roadmap review
    date: "2025-11-05"
    start_time: "14:30"
    duration_minutes: 45
    attendees: [ada@example.com, luis@example.com]
- id: call-05
  tools: [get_weather, book_hotel, create_event]
  text: |
    The surgery just rang to say that they can fit me in after all, at 8:15 in the morning on the 3rd
    of February 2026. I forgot the last appointment, on 12 August 2025, and they were not amused. Please
    add it to my calendar under the title "Dentist". I have no idea how long it takes.
  call: create_event
  expected: {title: Dentist, date: "2026-02-03", start_time: "08:15"}
- id: call-06
  tools: [search_flights, create_event]
  text: |
    new calendar entry please
    guest: coach@example.com
    length: two hours
    name: Trial lesson
    day: Mar 21, 2026
    we haven't agreed on a time of day yet, so leave that open and I'll fill it in once she answers.
    the regular course would only begin on Apr 11, 2026, and I don't want that in the calendar yet
  call: create_event
  expected: {title: Trial lesson, date: "2026-03-21", duration_minutes: 120, attendees: [coach@example.com]}
- id: call-07
  tools: [convert_units, get_weather]
  text: |
    I need it hour by hour, and in Fahrenheit, since I never got used to the other scale: what is the
    weather going to be in Westhaven on July 4, 2026? We are driving over from Millbrook the evening
    before, and I have to decide whether the picnic should be at noon or later.
  call: get_weather
  expected: {city: Westhaven, date: "2026-07-04", unit: fahrenheit, hourly: true}
- id: call-08
  tools: [get_weather, search_flights, book_hotel]
  text: |
    My flight and my room are both sorted, thank you, so all that is left is the packing. It has been
    pouring here in Northwick all week and I can't picture anything else. Could you get me the forecast
    for Stonebury? I'd like to know whether the big coat has to come along.
  call: get_weather
  expected: {city: Stonebury}
- id: call-09
  tools: [create_event, get_weather]
  text: |
    The roofers want to come on 2025-10-16, and they can't work in the rain. Their quote, which is
    dated 2025-09-30, says that we pay for the day even if they have to stop. Before I agree to
    anything, check the forecast for the day of their visit, in Celsius. The house is in Eastmere.
  call: get_weather
  expected: {city: Eastmere, date: "2025-10-16", unit: celsius}
- id: call-10
  tools: [search_logs, create_issue]
  text: |
    Customers say that paying hangs, and I want to see the evidence before anybody files a bug. Give me
    at most 50 lines containing "timeout", going back to 2025-06-02, at error level, from the service
    called checkout. I have already been through the gateway logs, and there was nothing of interest in
    those.
  call: search_logs
  expected: {service: checkout, level: error, since: "2025-06-02", contains: timeout, limit: 50}
- id: call-11
  tools: [refund_order, create_issue, search_logs]
  text: |
    [09:12] mina: mailer has been weird since the upgrade to 4.2
    [09:13] eli: weird how? any crashes?
    [09:13] mina: no crashes, just slow, about 30 seconds a message
    [09:14] eli: ok, let's have a look before we guess
    [09:15] eli: @assistant pull 200 lines from the mailer logs, warning level please
  call: search_logs
  expected: {service: mailer, level: warning, limit: 200}
- id: call-12
  tools: [search_products, search_logs]
  text: |
    For the audit, which is due on 30 April 2025, we have to show every time that a certain account
    was used. Would you please fetch the log lines that contain the text "90417"? The service in
    question is auth-api, and the auditors are interested in everything since 1 January 2025, whatever
    its level.
  call: search_logs
  expected: {service: auth-api, since: "2025-01-01", contains: "90417"}
- id: call-13
  tools: [convert_units, search_flights]
  text: |
    I'm filling in a customs form for a crate of machine parts, and it wants the weight in kilograms,
    to two decimal places. The scale in our warehouse shows 1,299.5 pounds for the whole crate, which
    is the figure they are after; the parts alone were 1,180. What should I write in the box?
  call: convert_units
  expected: {value: 1299.5, from_unit: pounds, to_unit: kilograms, decimals: 2}
- id: call-14
  tools: [find_recipes, get_weather, convert_units]
  text: |
    Settle an argument for us. My cousin keeps boasting about the 26.2 miles that she ran on Sunday, in
    4 hours and 10 minutes, and our grandfather, who has only ever used the metric system, refuses to be
    impressed until somebody tells him what that is in kilometers. Can you convert it?
  call: convert_units
  expected: {value: 26.2, from_unit: miles, to_unit: kilometers}
- id: call-15
  tools: [search_products, convert_units]
  text: |
    One decimal is plenty, and I want the answer in gallons. The label on my new fish tank says that it
    holds 112.5 liters, but the instructions on the water conditioner were written for some other part
    of the world. The old tank held 60, and with that one I always just guessed.
  call: convert_units
  expected: {value: 112.5, from_unit: liters, to_unit: gallons, decimals: 1}
- id: call-16
  tools: [search_flights, book_hotel]
  text: |
    The company pays up to $149.50 a night, and we would like breakfast included. There are two of us,
    staying three nights in Northwick and checking in on 9 March 2026. The trade fair itself opens on
    10 March 2026. We are going by train, so the room is all that you need to book.
  call: book_hotel
  expected:
    city: Northwick
    check_in: "2026-03-09"
    nights: 3
    guests: 2
    breakfast: true
    max_price_per_night: 149.50
- id: call-17
  tools: [book_hotel, get_weather, create_event]
  text: |
    My niece is getting married on May 23, 2026, and I don't fancy the long drive from Eastmere on the
    morning itself. Book me a room in Millbrook from May 22, 2026, please. Without breakfast, as the
    family will be feeding me far too much as it is. I shall stay for two nights.
  call: book_hotel
  expected: {city: Millbrook, check_in: "2026-05-22", nights: 2, breakfast: false}
- id: call-18
  tools: [refund_order, book_hotel]
  text: |
    Travel request 4471, approved 2025-11-18
    Purpose: site survey for the new depot
    Nightly cap: 95.00
    Number of guests: 4
    Arrival: 2025-12-01
    Destination: Stonebury
    Home office: Westhaven
    Length of stay: not known yet, the team will settle it at the desk
    Action: please make the hotel booking today, before the prices go up again.
  call: book_hotel
  expected: {city: Stonebury, check_in: "2025-12-01", guests: 4, max_price_per_night: 95.00}
- id: call-19
  tools: [search_flights, book_hotel, get_weather]
  text: |
    Nonstop only, please, and in business class: last time I changed planes at FRA and my suitcase
    stayed there for a week. I have to be flying home on 20 February 2026, having left on
    12 February 2026. The trip is from BOS to LIS. I'll be staying with friends, so just find the flights.
  call: search_flights
  expected:
    origin: BOS
    destination: LIS
    depart_on: "2026-02-12"
    return_on: "2026-02-20"
    cabin: business
    nonstop: true
- id: call-20
  tools: [create_event, search_flights]
  text: |
    I got the job! It starts on Sep 1, 2026, so this is a one-way trip, and I want a few days to find
    my feet first. What flights are there to OSL on Aug 24, 2026? I'd be leaving from DUB. Economy, of
    course, since I won't be paid until the end of the month.
  call: search_flights
  expected: {origin: DUB, destination: OSL, depart_on: "2026-08-24", cabin: economy}
- id: call-21
  tools: [convert_units, search_flights]
  text: |
    We have no dates yet, as my father is still waiting to hear about his knee, but I'd like to see what
    exists. He can't manage a change of planes, so it has to be nonstop. He would be coming to us at
    SEA, and his nearest airport is DEN. Can you have a look?
  call: search_flights
  expected: {origin: DEN, destination: SEA, nonstop: true}
- id: call-22
  tools: [search_logs, create_issue]
  text: |
    I've already found the cause in the logs, so this just needs filing. It is due on 17 October 2025,
    ahead of the release on 21 October 2025. Label it backend and regression, assign it to priya, and
    make it high priority. The title should be "Export drops the last row". It was tom who spotted it.
  call: create_issue
  expected:
    title: Export drops the last row
    priority: high
    assignee: priya
    labels: [backend, regression]
    due_date: "2025-10-17"
- id: call-23
  tools: [create_issue, create_event, search_logs]
  text: |
    Not urgent at all, but it has bothered me for months and I keep forgetting to mention it. Could you
    open an issue called "Typo on the welcome page"? Give it the label docs and low priority. Don't
    assign it to anybody; it would be a nice first task for whoever joins us next.
  call: create_issue
  expected: {title: Typo on the welcome page, priority: low, labels: [docs]}
- id: call-24
  tools: [create_event, create_issue]
  text: |
    From the minutes of Jan 8, 2026: the certificate for the shop runs out on Feb 15, 2026. hugo did
    the renewal last year, and felix has agreed to take it this time, with a deadline of Jan 30, 2026.
    Please put that in the bug tracker, with the title "Renew shop certificate".
  call: create_issue
  expected: {title: Renew shop certificate, assignee: felix, due_date: "2026-01-30"}
- id: call-25
  tools: [refund_order, search_products]
  text: |
    One of the four mugs arrived damaged, and the customer has sent a photo that leaves no doubt. Do
    notify her when it goes through. The whole order came to $79.96, but we are refunding only the one
    mug, so $19.99. Her customer number is 30771 and the order number is 0058213.
  call: refund_order
  expected: {order_id: "0058213", amount: 19.99, reason: damaged, notify_customer: true}
- id: call-26
  tools: [create_issue, refund_order, search_logs]
  text: |
    Mr Birch clicked the button twice and ended up with two identical orders. A-4410 is the one that he
    is keeping; A-4411 is the duplicate, so refund that one in full. Don't send him a notification,
    because I have him on the phone right now and he says that he gets too much mail from us.
  call: refund_order
  expected: {order_id: A-4411, reason: duplicate, notify_customer: false}
- id: call-27
  tools: [convert_units, refund_order]
  text: |
    We promised delivery within 2 days and took 9, so the parcel was late by any standard. The goods,
    worth 62.00, are fine and the buyer is keeping them. Our policy in such cases is to give back the
    postage, which was 4.35. Please refund that much on order 771902, and then we can close the case.
  call: refund_order
  expected: {order_id: "771902", amount: 4.35, reason: late}
- id: call-28
  tools: [search_products, find_recipes]
  text: |
    Help, there will be six of us at the table tonight and I have 40 minutes at most to cook. It has to
    be vegan. The shops are shut, and what I have to work with is chickpeas, spinach and rice. I did
    have tomatoes, but they have gone off. What can I make?
  call: find_recipes
  expected: {ingredients: [chickpeas, spinach, rice], diet: vegan, max_minutes: 40, servings: 6}
- id: call-29
  tools: [find_recipes, convert_units, get_weather]
  text: |
    Our neighbour has left 5 kilograms of plums on the doorstep again, and I would like to take her
    something in return. She can only eat gluten-free food. Please find me some recipes that use plums
    and almonds. I have the whole weekend free, so it doesn't matter how long they take.
  call: find_recipes
  expected: {ingredients: [plums, almonds], diet: gluten_free}
- id: call-30
  tools: [create_event, find_recipes]
  text: |
    just got off a 12 hour shift and can barely stand. need 2 servings, one for now and one for
    tomorrow's lunch, and it can't take more than 15 minutes or i will fall asleep at the stove. no
    special diet, i eat anything. find me a recipe with eggs, noodles and cabbage
  call: find_recipes
  expected: {ingredients: [eggs, noodles, cabbage], max_minutes: 15, servings: 2}
